"""The recipe's `tokenizer` section."""

from typing import Literal

from adapt.recipe.values import Count, Section


class TokenizerSettings(Section):
    method: Literal["extend", "keep"] = "extend"
    new_tokens: Count | None = None

    @property
    def needs_base(self) -> bool:
        return self.method in ("extend", "keep")
