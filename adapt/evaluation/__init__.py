"""Measuring models side by side on the same text. Start at `evaluate.compare_models`.

`tasks`, `summary` and `cache` import no torch, so that a run with nothing to score starts at once.
"""
