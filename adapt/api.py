"""The Python API, for notebooks and scripts. Each function imports its work when called."""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from adapt.errors import AdaptError


def run(
    recipe: str | PathLike[str] | Mapping[str, Any],
    *overrides: str,
    until: str = "release",
    restart: bool = False,
) -> dict[str, Any] | None:
    """Do what `adapt run` does, for a recipe's file or its keys. Returns the report, if it gets so far."""
    from adapt.console import show_log
    from adapt.files import read_json
    from adapt.pipeline import reaches, run_recipe
    from adapt.recipe import recipe_from_dict
    from adapt.registry import STEPS
    from adapt.runs.folder import RunFolder
    from adapt.runs.ranks import is_leader
    from adapt.runs.relocation import find_run, open_recipe

    if until not in STEPS:
        raise AdaptError(f"`until` is one of {', '.join(STEPS)}, not {until!r}.")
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
    """A notebook keeps its last traceback, whose frames would keep the model on the GPU for the next run."""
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

    if max_new_tokens < 1 or not temperature >= 0 or not 0 <= seed < 2**32:
        raise AdaptError("`max_new_tokens` must be positive, `temperature` 0 or more, and `seed` 32 bits.")
    if not isinstance(prompt, str) and not (prompt and all(map(_is_turn, prompt))):
        raise AdaptError('`prompt` is a text, or a list of turns such as {"role": "user", "content": "Hi"}.')
    folder = locate_model(str(model))

    from adapt.evaluation import talk

    given = prompt if isinstance(prompt, str) else list(map(dict, prompt))
    return talk.generate(folder, given, tokens=max_new_tokens, temperature=temperature, seed=seed)


def _is_turn(turn: object) -> bool:
    return isinstance(turn, Mapping) and all(isinstance(turn.get(key), str) for key in ("role", "content"))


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
    from adapt.recipe.values import MOST_ENTRIES

    folder = Path(output)
    texts = [] if isinstance(documents, str) else list(filter(str.strip, documents))
    if not texts:
        raise AdaptError("`documents` should be a list of texts, or an open file, and not empty.")
    if new_tokens is not None and not 0 < new_tokens <= MOST_ENTRIES:
        raise AdaptError(f"`new_tokens` must be positive, and at most {MOST_ENTRIES:,}.")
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
