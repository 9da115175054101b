"""How a step writes its folder, and how a later command knows that the folder is up to date and undamaged.

Each step's folder holds a `.step.json` with:

- `fingerprint`: the recipe keys that the result depends on, with their values;
- `built_on`: digests of the training text and the tokenizer that the step read;
- `digests`: a digest of each file that the step wrote;
- `summary`: what the step found, for later steps and the report. A migration adds `frozen` to it if this
  release would write the folder differently.
"""

from collections.abc import Callable
from pathlib import Path

from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import (
    Digests,
    Json,
    atomic_folder,
    changed_files,
    describe_change,
    discard,
    file_digest,
    folder_digests,
    read_record,
    write_json,
)
from adapt.runs.folder import RESTART_ADVICE, STEP_RECORD, RunFolder

Fingerprint = Json
"""What a step's result depends on, by recipe key, so that a difference names its cause."""

# Users treat these folders as their own, so a changed file there is reported and not overwritten.
_RESULTS = ("tokenizer", "model")
_EDITABLE = ("model/*config.json", "model/chat_template.*", "tokenizer/tokenizer_config.json")
# These can come out differently on another machine or release, and the checkpoints would then not fit them.
_NOT_REPRODUCIBLE = ("tokenizer", "initial")


def ensure_step(
    folder: Path, fingerprint: Fingerprint, write: Callable[[Path], Json | None], *, resumes: bool = False
) -> Json:
    """Call `write` to fill a step's folder, unless that is up to date and undamaged. Return its summary.

    `write` gets a temporary folder, which is renamed when it is complete. That folder is empty, unless the
    step `resumes`: then it holds what an interrupted attempt left.
    """
    trained_on = _trained_on(folder, fingerprint)
    if is_current(folder, fingerprint):
        damage = _find_damage(folder, trained_on)
        if not damage:
            log.info("%s/ is up to date", folder.name)
            return step_summary(folder)
        if folder.name in _RESULTS:
            raise _damage_error(folder, damage)
        log.warning("%s, so its step runs again.", damage)
    if not trained_on and folder.name in _NOT_REPRODUCIBLE and RunFolder(folder.parent).has_checkpoints:
        raise _irreplaceable_error(folder, "training.json has no digests to check a new one against")

    log.info("Writing %s/", folder.name)
    with atomic_folder(folder, resumes=resumes) as draft:
        summary = write(draft) or {}
        digests = folder_digests(draft, but=STEP_RECORD)
        if trained_on and not trained_on.items() <= digests.items():
            raise _irreplaceable_error(folder, "this machine or release of adapt produces a different one")
        record = {"fingerprint": fingerprint, "built_on": _built_on(folder), "digests": digests}
        write_json(draft / STEP_RECORD, record | {"summary": summary})
        _keep_user_files(folder)
    return step_summary(folder)


def remove_step(folder: Path) -> None:
    """Remove the folder of a step that the recipe does not need."""
    _keep_user_files(folder)
    discard(folder)


def is_written(folder: Path) -> bool:
    return read_step(folder) is not None


def is_current(folder: Path, fingerprint: Fingerprint) -> bool:
    record = read_step(folder)
    if not record or record["fingerprint"] != fingerprint:
        return False
    if record["summary"].get("frozen") and not RunFolder(folder.parent).has_trained:
        return False  # It was only kept for training that built on it.
    return record["built_on"].items() <= _built_on(folder).items()


def is_undamaged(folder: Path) -> bool:
    return is_written(folder) and not _find_damage(folder, _trained_on(folder))


def require_undamaged(*folders: Path) -> None:
    """Raise an error if a step's folder is not as it was written, or as training used it."""
    for folder in folders:
        if damage := _find_damage(folder, _trained_on(folder)):
            raise _damage_error(folder, damage)


def read_step(folder: Path) -> Json | None:
    return read_record(folder / STEP_RECORD, "fingerprint", "built_on", "digests", "summary")


def step_record(folder: Path) -> Json:
    record = read_step(folder)
    if not record:
        raise _damage_error(folder, f"{folder / STEP_RECORD} is missing or damaged")
    return record


def step_summary(folder: Path) -> Json:
    return step_record(folder)["summary"]


def digests_for_training(run: RunFolder) -> Json:
    """Return what `training.json` stores about the steps that checkpoints build on.

    The corpus is left out, because test sets can be added to it. Its training text has a digest of its own.
    """
    steps = {}
    for folder in run.prepared_steps:
        record = read_step(folder)
        if record and folder != run.corpus:
            # Once there is training, the first digests stay, even while its checkpoints are moved away.
            known = _recorded_digests(folder, record["fingerprint"]) if run.has_trained else None
            steps[folder.name] = {"fingerprint": record["fingerprint"], "digests": known or record["digests"]}
    return steps


def _built_on(folder: Path) -> Digests:
    """The same settings can give other text when a test set is added, and other ids on another machine."""
    run = RunFolder(folder.parent)
    if folder in (run.corpus, run.model):
        return {}
    built_on = {"corpus": step_summary(run.corpus)["digest"]}
    if folder != run.tokenizer:
        built_on["tokenizer"] = file_digest(run.tokenizer / "tokenizer.json")
    return built_on


def _trained_on(folder: Path, fingerprint: Fingerprint | None = None) -> Digests | None:
    """Return the step's digests as the checkpoints know them, unless `fingerprint` asks for other content."""
    return _recorded_digests(folder, fingerprint) if RunFolder(folder.parent).has_checkpoints else None


def _recorded_digests(folder: Path, fingerprint: Fingerprint | None) -> Digests | None:
    training = RunFolder(folder.parent).read_training()
    known = training["steps"].get(folder.name) if training else None
    return known["digests"] if known and fingerprint in (None, known["fingerprint"]) else None


def _own_digests(folder: Path) -> Digests:
    record = read_step(folder)
    return record["digests"] if record else {}


def _keep_user_files(folder: Path) -> None:
    RunFolder(folder.parent).keep_changed_files(folder, _own_digests(folder))


def _find_damage(folder: Path, trained_on: Digests | None) -> str | None:
    for path in changed_files(folder, trained_on or _own_digests(folder)):
        is_readable = read_record(path) if path.suffix == ".json" else path.exists()
        if not (is_readable and any(map(path.match, _EDITABLE))):
            return describe_change(path)
        log.warning("%s has been edited. The edited file is used.", path)
    return None


def _damage_error(folder: Path, damage: str) -> AdaptError:
    run = RunFolder(folder.parent)
    if folder == run.written_replay or (folder == run.model and not run.has_checkpoints):
        return AdaptError(f"{damage}, and cannot be made again. Restore it from a copy, or {RESTART_ADVICE}.")
    return AdaptError(
        f"{damage}. Restore it from a copy, or remove {folder} and have `adapt run` write it again."
    )


def _irreplaceable_error(folder: Path, reason: str) -> AdaptError:
    message = (
        f"The checkpoints need {folder}, which is missing or damaged. It cannot be made again, because "
        f"{reason}. Restore it from a copy, or {RESTART_ADVICE}."
    )
    if RunFolder(folder.parent).model.exists():
        message += " If you only need the finished model, you can also remove checkpoints/."
    return AdaptError(message)
