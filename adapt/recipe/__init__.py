"""The typed recipe: its keys and defaults, and how YAML and overrides become one."""

from adapt.recipe.data import ChatSource, Data, Format, PairSource, Role, Source, SyntheticChat
from adapt.recipe.evaluation import Evaluation, Task
from adapt.recipe.hub import Hub
from adapt.recipe.loading import dump_recipe, load_recipe, recipe_from_dict
from adapt.recipe.schema import Recipe
from adapt.recipe.tokenizer import TokenizerSettings
from adapt.recipe.training import MACHINE_KEYS, Stage, StageOverride, Training
from adapt.recipe.values import UNDETERMINED

__all__ = [
    "MACHINE_KEYS",
    "UNDETERMINED",
    "ChatSource",
    "Data",
    "Evaluation",
    "Format",
    "Hub",
    "PairSource",
    "Recipe",
    "Role",
    "Source",
    "Stage",
    "StageOverride",
    "SyntheticChat",
    "Task",
    "TokenizerSettings",
    "Training",
    "dump_recipe",
    "load_recipe",
    "recipe_from_dict",
]
