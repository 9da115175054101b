"""The recipe's `model` and `embeddings` sections, which say what the run starts from."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    field_validator,
    model_validator,
)

from adapt import registry
from adapt.recipe.values import (
    Inapplicable,
    Section,
    Text,
    locate,
    typed,
)

if TYPE_CHECKING:  # mypy cannot read a `Literal` that is built at run time.
    InitializerName = str
else:
    InitializerName = Literal["auto", *registry.INITIALIZERS]


def _folder_or_hub_id(value: Any) -> Any:
    if isinstance(value, str) and value and (locate(value).exists() or value.startswith((".", "~"))):
        return str(locate(value).resolve())
    return value


ModelName = Annotated[Text, BeforeValidator(_folder_or_hub_id)]
_MAX_LAYERS = 1000


class Model(Section):
    base: ModelName | None = None
    """A Hub id or a folder."""
    instruct: ModelName | None = None
    """The instruction-tuned version of the base. Its difference from the base is added to the result."""
    scratch: Annotated[dict[str, Any], BeforeValidator(typed)] | None = None
    """In place of `base`: the transformers config of a model with random weights."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.base is None) == (self.scratch is None):
            raise Inapplicable("give either `base` or `scratch`")
        if self.scratch is not None and "model_type" not in self.scratch:
            raise ValueError("`scratch` needs a `model_type`, such as gpt2 or llama")
        for key, value in (self.scratch or {}).items():
            if "layer" in key and isinstance(value, int) and value > _MAX_LAYERS:
                raise ValueError(f"the limit of `scratch.{key}` is {_MAX_LAYERS:,}. Use fewer layers")
        return self


class Embeddings(Section):
    init: InitializerName = "auto"
    """How the new tokens' embeddings start. `auto` chooses by held-out data."""
    untie: bool = True
    """Whether `distilled` may give a base with tied embeddings an LM head of its own."""

    @field_validator("init", mode="before")
    @classmethod
    def _not_removed(cls, init: Any) -> Any:
        if init in ("grafted", "lightly_grafted"):
            raise ValueError(
                f"`{init}` has been removed, because other initialisers give better results. Remove this "
                "key. A new run then uses `auto`, and a run that has begun keeps its progress"
            )
        return init
