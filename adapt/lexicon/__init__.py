"""What the new language's words mean, learned from sentence pairs and dictionaries. No torch is needed.

Start at `gloss.py`, which combines the word alignment of `align.py` with the stem search of `stems.py`.
"""
