"""Finding a run after its recipe has moved, and continuing it when sources that it has read are gone."""

import glob
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import Json, read_record
from adapt.hub import PinnedHub
from adapt.recipe import MACHINE_KEYS, Data, Recipe, Source, Training, load_recipe
from adapt.runs.folder import RunFolder
from adapt.runs.migrate import open_run_folder
from adapt.runs.resume import TrainingRecord
from adapt.runs.steps import Fingerprint, is_written, read_step, require_undamaged, step_record

Place = tuple[str, int | str]
"""A source's key in `data`, and its position or name there."""


def locate_model(name: str) -> Path:
    """Return the model that a Hub id, a model's folder or a run folder stands for."""
    if not RunFolder(Path(name)).manifest.exists():
        return PinnedHub().fetch_model(name, weights=True)
    run = open_run_folder(Path(name).absolute())
    if not run.model.exists():
        raise AdaptError(
            f"The run in {name} has no model yet. Finish it with `adapt run`, or write one of its "
            "checkpoints as a model with `adapt export`."
        )
    require_undamaged(run.model)
    return run.model


def open_recipe(file: Path, overrides: Iterable[str] = (), *, restart: bool = False) -> Recipe:
    """Load a recipe, which may be a run's own copy, and point it at its run."""
    around, readable = RunFolder(file.parent), file
    if file == around.recipe and read_record(around.manifest, "format"):
        readable = open_run_folder(around.root).recipe
    return find_run(load_recipe(readable, overrides), file, restart=restart)


def find_run(recipe: Recipe, file: Path | None, *, restart: bool = False) -> Recipe:
    """Point a recipe that has no run in this working directory at the one that it began in another."""
    if RunFolder(recipe.folder).manifest.exists():
        return recipe
    runs = _runs_nearby(recipe, (file or Path.cwd()).resolve())
    if not restart and (run := next((run for run in runs if _began(recipe, run)), None)):
        log.warning("This recipe's run is in %s, and goes on there. For a new one, set `output`.", run.root)
        return recipe.model_copy(update={"output": run.root})
    if runs:
        log.warning("A new run begins in %s. For the earlier, pass output=%s", recipe.folder, runs[0].root)
    return recipe


def _runs_nearby(recipe: Recipe, file: Path) -> list[RunFolder]:
    """Those at `output`, counted from each folder above this one, the recipe's file or a source."""
    output = recipe.output or Path("runs", recipe.name)
    clues = [Path.cwd(), file, *(path for each in _sources(recipe.data).values() for path in _paths(each))]
    roots = [parent / output for clue in clues for parent in clue.resolve().parents]
    # A run's own copy of the recipe stands for that run, unless an override names another.
    around = RunFolder(file.parent)
    if file == around.recipe and (own := _stored_recipe(around)) and own.output == recipe.output:
        roots.insert(0, around.root)
    return [run for run in map(RunFolder, dict.fromkeys(roots)) if run.manifest.exists()]


def _began(recipe: Recipe, run: RunFolder) -> bool:
    def settings(recipe: Recipe, training: Training) -> object:
        keys = recipe.model_dump(include={"name", "language", "seed", "data", "embeddings"})
        keys |= recipe.tokenizer.fingerprint("tokenizer")
        return _by_name(keys), Path(recipe.base or "").name, training.chosen(exclude=MACHINE_KEYS)

    with suppress(AdaptError):  # A folder that this release cannot read is not continued.
        run = open_run_folder(run.root)
    stored = _stored_recipe(run)
    if not stored:
        return False
    record = TrainingRecord.read(run) if read_record(run.training, "corpus_digest") else None
    trainings = (record.asked, stored.training) if record else (stored.training,)
    if settings(recipe, recipe.training) not in (settings(stored, training) for training in trainings):
        return False
    # Beside text that is still there, another file of the same name is another project's.
    now, before = (map(_paths, _sources(each.data).values()) for each in (recipe, stored))
    paths = zip(chain(*now), chain(*before), strict=True)
    return all(new.resolve() == old.resolve() or not _holds_files(old) for new, old in paths)


def identify_or_recall(
    data: Data,
    identify: Callable[[Data], Fingerprint],
    step: Path,
    *,
    has_begun: bool,
    is_unchanged: Callable[[Source, Json], bool] = lambda source, identity: False,
) -> Fingerprint:
    """Identify the sources that a step reads. One that is gone is identified by the step's record.

    So is a source of a frozen step that `is_unchanged`, since this release may read more files in it.
    """
    record, corpus = read_step(step), read_step(RunFolder(step.parent).corpus)
    if record and record["summary"].get("frozen") and not has_begun:
        return identify(data)  # The step will run again, and needs all its sources.
    if corpus and corpus["summary"].get("frozen_sources") and has_begun:
        frozen = _sources_read_before(data, step)
        if frozen:
            log.warning("%s/ is frozen, so its sources are not read again. --restart reads them.", step.name)
        return _recall(data, identify, step, list(frozen))
    now, unchanged = _sources(data), []
    if record and record["summary"].get("frozen"):
        unchanged = [
            (key, name)
            for key, name in _sources_read_before(data, step)
            if is_unchanged(now[key, name], record["fingerprint"][f"data.{key}"][name])
        ]
    try:
        return _recall(data, identify, step, unchanged)
    except AdaptError:
        # A path with a typing error is not gone: it has another name, or the earlier file is still there.
        gone = [
            place
            for place, before in _sources_read_before(data, step).items()
            if not any(all(map(_holds_files, _paths(each))) for each in (now[place], before))
        ]
        if not gone:
            raise
        keys = _recall(data, identify, step, [place for place in now if place in gone + unchanged])
        if not json.loads(json.dumps(keys)).items() <= step_record(step)["fingerprint"].items():
            raise  # The step must run again, and needs all its sources.
    for place in gone:
        log.warning("%s is gone. The run continues with the text that it has read.", _paths(now[place])[0])
    return keys


def _sources_read_before(data: Data, step: Path) -> dict[Place, Source]:
    """Return the sources that the step has read under the same name and keys, as the run then had them."""
    stored = _stored_recipe(RunFolder(step.parent)) if is_written(step) else None
    if not stored:
        return {}

    def keys(source: Source) -> Any:
        return _by_name(source.model_dump(exclude={"weight", "license", "language"}))

    now, recorded = _sources(data), step_record(step)["fingerprint"]
    return {
        place: before
        for place, before in _sources(stored.data).items()
        if place in now and _has_entry(recorded, place) and keys(before) == keys(now[place])
    }


def _recall(
    data: Data, identify: Callable[[Data], Fingerprint], step: Path, places: list[Place]
) -> Fingerprint:
    """Identify the other sources, and take those at `places` from the step's record."""
    keys = identify(_without(data, places))
    for key, name in places:
        entry = step_record(step)["fingerprint"][f"data.{key}"][name]
        if isinstance(name, int):
            keys.setdefault(f"data.{key}", []).insert(name, entry)
        else:
            keys.setdefault(f"data.{key}", {})[name] = entry
    return keys


def _holds_files(path: Path) -> bool:
    if path.is_dir():
        return any(child.is_file() for child in path.rglob("[!.]*"))
    if any(parent.is_file() for parent in path.parents):  # An archive.
        return True
    return path.exists() or any(glob.iglob(str(path), recursive=True))  # noqa: PTH207 - it is absolute


def _without(data: Data, places: list[Place]) -> Data:
    kept: dict[str, Any] = {key: {} for key, _ in places}
    for (key, name), source in _sources(data).items():
        if key in kept and (key, name) not in places:
            kept[key][name] = source
    lists = {key: tuple(kept[key].values()) for key in kept if isinstance(getattr(data, key), tuple)}
    return data.model_copy(update=kept | lists)


def _has_entry(fingerprint: Fingerprint, place: Place) -> bool:
    key, name = place
    entries = fingerprint.get(f"data.{key}", ())
    return name in (entries if isinstance(entries, dict) else range(len(entries)))


def _stored_recipe(run: RunFolder) -> Recipe | None:
    try:
        return load_recipe(run.recipe)
    except AdaptError:
        return None


def _sources(data: Data) -> dict[Place, Source]:
    return {
        (key, place): entry
        for key, value in data
        if isinstance(value, tuple | dict)
        for place, entry in (value.items() if isinstance(value, dict) else enumerate(value))
        if isinstance(entry, Source)
    }


def _paths(source: Source) -> list[Path]:
    return [value for _, value in source if isinstance(value, Path)]


def _by_name(value: Any) -> Any:
    """With each path cut to its last part, which a move leaves as it is."""
    if isinstance(value, dict):
        return {key: _by_name(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_by_name, value))
    return value.name if isinstance(value, Path) else value
