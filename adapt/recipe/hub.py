"""The recipe's `hub` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from adapt.recipe.values import Section, Text, typed


def _gate(value: Any) -> Any:
    value = typed(value)
    return "auto" if value is True else value


class Gate(Section):
    heading: Text | None = None
    description: Text | None = None
    """A line under the heading."""
    prompt: Text | None = None
    """The terms that users accept, in Markdown."""
    fields: dict[str, Literal["text", "checkbox", "country", "date_picker"]] = Field(default_factory=dict)
    """Questions for each user: the label, and the kind of answer."""
    button: Text | None = None


class Hub(Section):
    repo: Text | None = None
    """Where the result is published: owner/name. Without it, nothing is uploaded."""
    private: bool = True
    gated: Annotated[Literal[False, "auto", "manual"], BeforeValidator(_gate)] = False
    """Whether users must accept terms first, and how their requests are approved. `true` means `auto`."""
    gate: Gate | None = None
    """The texts of the form on which users ask for access."""
    license: Annotated[Text, AfterValidator(str.lower)] | None = None
    """The Hub's id for the result's licence, such as apache-2.0. By default, the base's."""

    @model_validator(mode="after")
    def _gate_is_in_use(self) -> Self:
        if self.gate and not self.gated:
            raise ValueError("`gate` needs `gated: auto` or `gated: manual`. Set that, or pass hub.gate=null")
        return self
