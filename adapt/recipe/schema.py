"""The recipe as a whole, and its short sections."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from adapt.recipe.data import Data
from adapt.recipe.evaluation import Evaluation
from adapt.recipe.hub import Hub
from adapt.recipe.tokenizer import TokenizerSettings
from adapt.recipe.training import Training
from adapt.recipe.values import Section, Text, as_list, locate, typed


def _folder_or_hub_id(value: Any) -> Any:
    if isinstance(value, str) and value and (locate(value).exists() or value.startswith((".", "~"))):
        return str(locate(value).resolve())
    return value


ModelName = Annotated[Text, BeforeValidator(_folder_or_hub_id)]


class Model(Section):
    base: ModelName | None = None
    """A Hub id or a folder."""
    instruct: ModelName | None = None
    """The base's instruction-tuned sibling, whose difference from the base is added to the result."""
    scratch: Annotated[dict[str, Any], BeforeValidator(typed)] | None = None
    """In place of `base`: the transformers config of a model with random weights."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.base is None) == (self.scratch is None):
            raise ValueError("give either `base` or `scratch`")
        if self.scratch is not None and "model_type" not in self.scratch:
            raise ValueError("`scratch` needs a `model_type`, such as gpt2 or llama")
        return self


class Embeddings(Section):
    init: Literal["auto", "grafted", "lightly_grafted", "calibrated", "subword_mean", "transformers"] = "auto"


class Tracking(Section):
    wandb: Text | None = None
    """A W&B project, or entity/project."""


def _language_code(code: str) -> str:
    if not (code.isascii() and code.isalpha() and len(code) in (2, 3)):
        raise ValueError(f"expected an ISO 639-3 code such as kan, not {code!r}")
    return code.lower()


Languages = Annotated[
    tuple[Annotated[str, AfterValidator(_language_code)], ...], BeforeValidator(as_list), Field(min_length=1)
]


class Recipe(Section):
    name: Text
    language: Languages
    output: Path | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    model: Model | None = None
    data: Data
    tokenizer: TokenizerSettings = TokenizerSettings()
    embeddings: Embeddings = Embeddings()
    training: Training = Training()
    evaluation: Evaluation = Evaluation()
    tracking: Tracking = Tracking()
    hub: Hub = Hub()

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str) -> str:
        if name in (".", "..") or "/" in name or "\\" in name:
            raise ValueError("the name cannot be a path: `output` sets the run folder")
        return name

    @model_validator(mode="after")
    def _tokenizer_has_its_base(self) -> Self:
        if self.tokenizer.needs_base and not self.base:
            raise ValueError(
                f"`tokenizer.method: {self.tokenizer.method}` starts from a model's tokenizer: "
                "set `model.base`, or train a new one with `tokenizer.method: bpe`"
            )
        return self

    @model_validator(mode="after")
    def _assistant_has_its_parts(self) -> Self:
        if any(stage.data == "chat" for stage in self.training.stages or ()) and not self.data.chat:
            raise ValueError("a stage with `data: chat` needs conversations in `data.chat`")
        if any(source.weight != 1 for source in self.data.chat):
            raise ValueError("conversations take no `weight`: list a source twice to double it")
        if self.instruct and not (self.base and self.tokenizer.needs_base):
            raise ValueError("`model.instruct` needs `model.base`, and a tokenizer that keeps the base's ids")
        return self

    @property
    def instruct(self) -> str | None:
        return self.model.instruct if self.model else None

    @property
    def base(self) -> str | None:
        return self.model.base if self.model else None

    @property
    def folder(self) -> Path:
        return locate(str(self.output or Path("runs", self.name)))

    @property
    def trains(self) -> bool:
        return self.model is not None and self.training.stages != ()
