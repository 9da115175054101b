"""Other systems' translations of the held-out pairs: from a translation model, or from a file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from adapt.corpus.readers.common import read_lines
from adapt.corpus.spellings import Respelling
from adapt.errors import AdaptError
from adapt.evaluation.translation_set import TranslationSet
from adapt.evaluation.verdicts import INTO_PIVOT, INTO_TARGET
from adapt.files import Json
from adapt.hub import PinnedHub
from adapt.recipe import Recipe
from adapt.translation.direction import Direction

if TYPE_CHECKING:
    from adapt.model.inference import Setting


@dataclass(frozen=True)
class Rivals:
    models: Sequence[str] = ()
    files: Sequence[Sequence[str]] = ()
    """For each file, the language that it is in and its path."""

    @property
    def names(self) -> list[str]:
        return [*self.models, *(path for _, path in self.files)]

    def translate(self, test: TranslationSet, recipe: Recipe, setting: "Setting") -> dict[str, Json]:
        """Return each rival's `answers` by the direction's name."""
        from adapt.model.external_translator import ExternalTranslator

        written: dict[str, Json] = defaultdict(dict)

        def add(side: str, name: str, texts: Sequence[str]) -> None:
            # The references have the corpus's spelling, and a rival must not lose points for another one.
            respell = Respelling.of(recipe.data, "replay" if name == INTO_PIVOT else "target")
            written[side][name] = {"answers": list(map(respell, texts))}

        for language, path in self.files:  # These go first, so that a wrong file fails quickly.
            name = direction_into(language, test, recipe)
            add(path, name, _read_translations(Path(path), language, len(test.directions[name])))
        for model in self.models:
            translator = ExternalTranslator.load(PinnedHub().fetch_translator(model), setting)
            for name in test.directions:
                add(model, name, test.translate(name, translator.translate))
            del translator  # Two models may not fit in memory.
        return written


def direction_into(language: str, test: TranslationSet, recipe: Recipe) -> str:
    """Return the name of the direction whose translations are all in this language."""
    direction = Direction.find(language, recipe.data.pivot, recipe.language)
    name = INTO_PIVOT if direction.into_pivot else INTO_TARGET
    if {request.to for request in test.directions.get(name, ())} != {direction.to}:
        raise AdaptError(
            f"The held-out pairs are in several languages, so a file in {language} cannot cover them. "
            f"Use --rival MODEL, or compare translations into {recipe.data.pivot}."
        )
    return name


def _read_translations(path: Path, language: str, count: int) -> list[str]:
    if not path.is_file():
        raise AdaptError(f"There is no file {path}. Give --translations a language and then a text file.")
    lines = [line.strip() for line in read_lines(path, "utf-8")]
    while len(lines) > count and not lines[-1]:
        lines.pop()
    if len(lines) != count:
        raise AdaptError(
            f"{path} has {len(lines):,} lines, but the test has {count:,}. Give a line for each line that "
            f"`--print-sources {language}` prints with the same runs and recipe on this machine."
        )
    return lines
