"""All that a run knows of its own state. Start with `resume.py`.

The package is not named `run`, because that name belongs to the public function `adapt.run`.
"""
