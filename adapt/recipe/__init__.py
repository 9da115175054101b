"""The typed recipe: the one place where defaults live."""

from adapt.recipe.loading import dump_recipe, load_recipe
from adapt.recipe.schema import Recipe

__all__ = ["Recipe", "dump_recipe", "load_recipe"]
