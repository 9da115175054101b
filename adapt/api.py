"""The Python API, for notebooks and scripts. Functions import their libraries only when they are called."""

import reprlib
import traceback
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, overload

from adapt.errors import AdaptError

_Location = str | PathLike[str]
_Terms = _Location | Mapping[str, str] | None


@dataclass(frozen=True)
class Range:
    """The numbers that an argument accepts. The limits are far above real use, to catch typing mistakes."""

    minimum: int
    maximum: int
    kind: type[float] = int

    def parse(self, name: str, value: object) -> float:
        """Return the number, or raise an error that names the argument."""
        with suppress(ValueError):
            number = self.kind(str(value))
            if self.minimum <= number <= self.maximum:
                return number
        expected = "a whole number" if self.kind is int else "a number"
        raise AdaptError(
            f"{name} cannot be {reprlib.repr(value)}. Give {expected} from {self.minimum} to {self.maximum}."
        )


MAX_NEW_TOKENS_RANGE = Range(1, 1_000_000)
TEMPERATURE_RANGE = Range(0, 100, float)
SEED_RANGE = Range(0, 2**32 - 1)
# Sampling below this temperature is greedy in effect, and far below it the logits overflow.
_GREEDY_TEMPERATURE = 1e-10


def sampling_options(max_new_tokens: int, temperature: float, seed: int) -> dict[str, Any]:
    """Check the settings for sampling, and return them as arguments for `adapt.evaluation.prompting`."""
    temperature = TEMPERATURE_RANGE.parse("`temperature`", temperature)
    return {
        "tokens": MAX_NEW_TOKENS_RANGE.parse("`max_new_tokens`", max_new_tokens),
        "temperature": temperature if temperature >= _GREEDY_TEMPERATURE else 0.0,
        "seed": SEED_RANGE.parse("`seed`", seed),
    }


def run(
    recipe: str | PathLike[str] | Mapping[str, Any],
    *overrides: str,
    until: str = "release",
    restart: bool = False,
) -> dict[str, Any] | None:
    """Run a recipe, given as a file or a dict, like `adapt run`. Return the report if the run makes one."""
    from adapt.console import show_log
    from adapt.files import read_json
    from adapt.pipeline import reaches, run_recipe
    from adapt.recipe import recipe_from_dict
    from adapt.registry import STEPS
    from adapt.runs.folder import RunFolder
    from adapt.runs.ranks import is_leader
    from adapt.runs.relocation import find_run, open_recipe

    if until not in STEPS:
        raise AdaptError(f"`until` must be one of {', '.join(STEPS)}, not {until!r}.")
    show_log()
    if isinstance(recipe, Mapping):
        loaded = find_run(recipe_from_dict(recipe, overrides), None, restart=restart)
    else:
        loaded = open_recipe(Path(recipe), overrides, restart=restart)
    try:
        run_recipe(loaded, until=until, restart=restart)
    except (AdaptError, KeyboardInterrupt) as error:
        _drop_locals(error)
        raise
    has_report = is_leader() and reaches(until, "evaluation")
    return read_json(RunFolder(loaded.folder).report) if has_report else None


def _drop_locals(error: BaseException | None) -> None:
    """Free the model's GPU memory. A notebook keeps its last traceback, whose frames refer to the model."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def generate(
    model: str | PathLike[str],
    prompt: str | Sequence[Mapping[str, str]],
    *,
    max_new_tokens: int = 64,
    temperature: float = 0.8,
    seed: int = 0,
) -> str:
    """Return a text with its continuation, or the answer to a list of `{"role", "content"}`.

    `model` is a Hub id, a model's folder or a run folder, and is loaded for each call.
    """
    from adapt.runs.relocation import locate_model

    sampling = sampling_options(max_new_tokens, temperature, seed)
    if not isinstance(prompt, str) and not (prompt and all(map(_is_turn, prompt))):
        raise AdaptError(
            '`prompt` must be a text, or a list of turns like {"role": "user", "content": "Hi"}.'
        )
    folder = locate_model(str(model))

    from adapt.evaluation import prompting

    given = prompt if isinstance(prompt, str) else list(map(dict, prompt))
    return prompting.generate(folder, given, **sampling)


def _is_turn(turn: object) -> bool:
    return isinstance(turn, Mapping) and all(isinstance(turn.get(key), str) for key in ("role", "content"))


@overload
def translate(  # type: ignore[overload-overlap]  # A text is itself an iterable of texts.
    model: _Location, texts: str, *, to: str, glossary: _Terms = None
) -> str: ...
@overload
def translate(model: _Location, texts: Iterable[str], *, to: str, glossary: _Terms = None) -> list[str]: ...
def translate(
    model: _Location, texts: str | Iterable[str], *, to: str, glossary: _Terms = None
) -> str | list[str]:
    """Return the translation of a text, or of each text of a list, like `adapt translate`.

    `model` is a Hub id, a model's folder or a run folder, and is loaded for each call. `to` is a language's
    code or name. `glossary` is the path of a table, or a dict from terms to their translations.
    """
    given = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    terms = Path(glossary) if isinstance(glossary, str | PathLike) else glossary
    if not all(map(_is_text, given)):
        raise AdaptError("`texts` must be a text or a list of texts, in valid Unicode.")
    if terms and not isinstance(terms, Path) and not _is_dict_of_texts(terms):
        raise AdaptError('`glossary` must be the path of a table, or a dict like {"river": "ನದಿ"}.')

    from adapt.translation.command import ByModel

    translations = list(ByModel.open(str(model), str(to), terms).translate(given, sum(map(len, given))))
    return translations[0] if isinstance(texts, str) else translations


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.encode(errors="ignore").decode() == value


def _is_dict_of_texts(value: object) -> bool:
    return isinstance(value, Mapping) and all(map(_is_text, [*value, *value.values()]))


def extend_tokenizer(
    base: str | PathLike[str],
    documents: Iterable[str],
    output: str | PathLike[str],
    *,
    new_tokens: int | None = None,
) -> Path:
    """Extend the tokenizer of a Hub model or folder, and save it in a new folder for `AutoTokenizer`.

    The documents are held in memory and used as they are. A recipe streams, cleans and splits them.
    """
    from adapt import tokenizer
    from adapt.console import show_log
    from adapt.files import atomic_folder, require_unused
    from adapt.hub import PinnedHub
    from adapt.recipe import TokenizerSettings
    from adapt.recipe.values import MAX_VOCAB_SIZE

    folder = Path(output)
    texts = [] if isinstance(documents, str) else list(filter(str.strip, documents))
    if not texts:
        raise AdaptError("`documents` must be a list of texts or an open file, and must not be empty.")
    if new_tokens is not None and not 0 < new_tokens <= MAX_VOCAB_SIZE:
        raise AdaptError(f"`new_tokens` must be positive, and at most {MAX_VOCAB_SIZE:,}.")
    require_unused(folder)
    show_log()
    settings = TokenizerSettings(new_tokens=new_tokens)
    source = PinnedHub().fetch_model(str(base), weights=False)
    tokenizer.check_base(settings, source)
    with atomic_folder(folder.resolve()) as draft:
        tokenizer.build(
            settings,
            base=source,
            documents=lambda: texts,
            held_out=texts[:100],
            other=[],
            seed=0,
            folder=draft,
        )
    return folder
