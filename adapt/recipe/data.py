"""The recipe's `data` section."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from adapt.recipe.values import LocalPath, Positive, Section, Size, Text, as_list


class Source(Section):
    path: LocalPath | None = None
    dataset: Text | None = None
    config: Text | None = None
    split: Text = "train"
    revision: Text | None = None
    column: Text | None = None
    weight: Positive = 1.0
    limit: Size | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


Sources = Annotated[tuple[Source, ...], BeforeValidator(as_list)]


class Data(Section):
    target: Annotated[Sources, Field(min_length=1)]
    replay: Sources = ()
    replay_share: Annotated[float, Field(ge=0, lt=1)] = 0.1
    eval: dict[str, Source] = {}
