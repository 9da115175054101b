"""The recipe's `evaluation` section."""

from adapt.recipe.values import Section, Size


class Evaluation(Section):
    held_out_limit: Size = 100_000
    """How much of each held-out split the models score. `data.eval` sets are scored whole."""
