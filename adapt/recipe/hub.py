"""The recipe's `hub` section."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from adapt.recipe.values import Section, Text, typed


def _gate(value: Any) -> Any:
    value = typed(value)
    return "auto" if value is True else value


class Hub(Section):
    repo: Text | None = None
    private: bool = True
    gated: Annotated[Literal[False, "auto", "manual"], BeforeValidator(_gate)] = False
    """Whether users must accept terms first, and how their requests are approved. `true` means `auto`."""
