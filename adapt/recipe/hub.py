"""The recipe's `hub` section, which says where and how the result is published."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from adapt.recipe.values import (
    Section,
    Size,
    Text,
    typed,
)


def _gate(value: Any) -> Any:
    value = typed(value)
    return "auto" if value is True else value


def _repository(name: str) -> str:
    part = r"\w([\w.-]{0,94}\w)?"
    if not re.fullmatch(f"{part}/{part}", name, re.ASCII) or re.search(r"--|\.\.|\.git$", name):
        raise ValueError(
            f"expected owner/name, as in me/my-model, not {name!r}. Each part takes up to 96 ASCII letters, "
            "digits and `_`, with a single `-` or `.` between them, and the name cannot end in .git"
        )
    return name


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
    repo: Annotated[Text, AfterValidator(_repository)] | None = None
    """Where the result is published: owner/name. Without it, nothing is uploaded."""
    private: bool = True
    gated: Annotated[Literal[False, "auto", "manual"], BeforeValidator(_gate)] = False
    """Whether users must accept terms first, and how their requests are approved. `true` means `auto`."""
    gate: Gate | None = None
    """The texts of the form on which users ask for access."""
    license: Annotated[Text, AfterValidator(str.lower)] | None = None
    """The Hub's id for the result's licence, such as apache-2.0. By default, the base's."""
    checkpoints: bool = False
    """Copy the run to the private repository `<repo>-checkpoints`, so another machine can resume it."""
    storage: Size = 80 * 10**9
    """The maximum size of this copy on the Hub. A free account has 100GB, which the model also uses."""

    @model_validator(mode="after")
    def _checkpoints_have_a_repository(self) -> Self:
        if self.checkpoints and not self.repo:
            raise ValueError("`checkpoints` needs `repo`. Set that, or pass hub.checkpoints=false")
        return self

    @model_validator(mode="after")
    def _gate_is_in_use(self) -> Self:
        if self.gate and not self.gated:
            raise ValueError("`gate` needs `gated: auto` or `gated: manual`. Set that, or pass hub.gate=null")
        return self
