"""Which of a model's languages a translation goes into."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from adapt.corpus.readers.languages import names_language
from adapt.errors import AdaptError
from adapt.recipe.languages import language_name


@dataclass(frozen=True)
class Direction:
    to: str
    """The code of the language to write, as the model's recipe has it."""
    pivot: str
    targets: Sequence[str]

    @classmethod
    def find(cls, name: str, pivot: str, targets: Sequence[str]) -> Self:
        """Find the language by a code such as `kn` or `kan`, or by its name."""
        codes = [pivot, *targets]
        exact = [code for code in codes if name.casefold() in (code, language_name(code).casefold())]
        found = exact or [code for code in codes if names_language(name, [code])]
        if len(found) != 1:
            listed = ", ".join(f"{language_name(code)} ({code})" for code in codes)
            raise AdaptError(f"This model cannot translate into {name!r}. Choose one of: {listed}.")
        return cls(found[0], pivot, targets)

    @property
    def into_pivot(self) -> bool:
        return self.to == self.pivot

    @property
    def sources(self) -> Sequence[str]:
        """The codes of the languages that the text may be in."""
        return self.targets if self.into_pivot else [self.pivot]
