"""The recipe's JSON Schema, from which editors complete keys and mark faults.

pydantic describes what a key holds once it is read. An editor needs what may be written, such as `20M` for a
number or one entry for a list.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from adapt.files import Json
from adapt.recipe.data import Source
from adapt.recipe.schema import Recipe

_AMOUNT = {"type": "string", "pattern": r"^\d[\d_., ]*([eE]\+?\d+)?\s*[A-Za-z]*$"}
# What else each of the recipe's readers takes, by its name.
_ALSO_WRITTEN: dict[str, Json] = {
    "_count": _AMOUNT,
    "_size": _AMOUNT,
    "_auto_is_unset": {"const": "auto"},
    "_gate": {"const": True},
    "_listed_words": {"type": "string"},
}


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Json:
        described, reader = super().function_before_schema(schema), schema["function"]["function"].__name__
        other = described.get("items") if reader == "as_list" else _ALSO_WRITTEN.get(reader)
        return {"anyOf": [described, other]} if other else described

    def model_schema(self, schema: core_schema.ModelSchema) -> Json:
        described = super().model_schema(schema)
        return {"anyOf": [described, {"type": "string"}]} if issubclass(schema["cls"], Source) else described

    def float_schema(self, schema: core_schema.FloatSchema) -> Json:
        # YAML 1.1 reads `1e-3` as text.
        return {
            "anyOf": [super().float_schema(schema), {"type": "string", "pattern": r"^[\d.]+[eE][-+]?\d+$"}]
        }

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Json:
        """A key that is left blank takes its default."""
        described = super().default_schema(schema)
        default = {"default": described.pop("default")} if "default" in described else {}
        return self.get_flattened_anyof([described, {"type": "null"}]) | default

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def recipe_schema() -> Json:
    return {"$schema": _AsWritten.schema_dialect, **Recipe.model_json_schema(schema_generator=_AsWritten)}
