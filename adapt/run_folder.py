"""The run folder: where things lie, whether a step is up to date, and what its training was begun with.

Users keep these folders across releases. A change to what they hold needs a new `FORMAT`, a migration, and
an archive in tests/pipeline/stored_runs. An addition that readers can do without needs none: the first
folders of format 1 hold no digests.
"""

import itertools
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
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
    write_text,
)
from adapt.hub import PinnedHub
from adapt.recipe import MACHINE_KEYS, Recipe, Training

FORMAT = 1
_STEP_RECORD = ".step.json"
_WRITTEN_FILES = ".written.json"
_RESTART = "pass --restart, which moves the old training aside and deletes nothing"
# Users take these folders as their own, so a change there is refused and not written over.
_RESULTS = ("tokenizer", "model")
_EDITABLE = ("model/*config.json", "model/chat_template.*", "tokenizer/tokenizer_config.json")
# Another machine or release makes these otherwise, and the checkpoints would not fit them.
_UNREPEATABLE = ("tokenizer", "initial")

Fingerprint = Json
"""What a step's result depends on, by recipe key, so that a difference names its cause."""


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.manifest = root / "run.json"  # The format, and the Hub's pinned commits.
        self.recipe = root / "recipe.yaml"  # With every default filled in.
        self.corpus = root / "corpus"
        self.tokenizer = root / "tokenizer"
        self.tokens = root / "tokens"
        self.written_replay = root / "written_replay"  # Only if the recipe has no replay text.
        self.initial = root / "initial"  # The model before training.
        self.assistant = root / "assistant"  # The chat template and chat vector, if the result is to chat.
        self.conversations = root / "conversations"
        self.training = root / "training.json"
        self.checkpoints = root / "checkpoints"
        self.metrics = root / "metrics.jsonl"
        self.model = root / "model"
        self.report = root / "report.json"
        self.page = root / "report.html"

    def create(self) -> None:
        """Make the folder, unless steps would overwrite what no run wrote."""
        ours = (path for path in vars(self).values() if path != self.root)
        if not self.manifest.exists() and (taken := next(filter(Path.exists, ours), None)):
            raise AdaptError(
                f"{self.root} is no run folder, and a run would replace its {taken.name}. Set `output`."
            )
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise AdaptError(f"Cannot create {self.root}: {error.strerror}. Set `output`.") from error

    @property
    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.glob("step-*"))

    @property
    def has_trained(self) -> bool:
        return self.has_checkpoints or self.model.exists()

    def read_manifest(self) -> PinnedHub:
        """The Hub as this run sees it."""
        if not self.manifest.exists():
            return PinnedHub()
        if not (manifest := read_record(self.manifest, "format")):
            raise AdaptError(
                f"{self.manifest} is damaged. Restore it from a copy, or choose another `output`."
            )
        if manifest["format"] > FORMAT:
            raise AdaptError(
                f"{self.root} has format {manifest['format']}, and this release reads up to {FORMAT}. "
                "Upgrade adapt."
            )
        return PinnedHub(manifest["pins"])

    def write_manifest(self, hub: PinnedHub) -> None:
        write_json(self.manifest, {"format": FORMAT, "pins": hub.pins})

    def write_file(self, path: Path, text: str) -> None:
        """Replace a file that the user may have edited, such as the report. An edited one is kept."""
        written = read_record(self.root / _WRITTEN_FILES) or {}
        if (
            path.exists()
            and file_digest(path) != written.get(path.name)
            and path.read_bytes() != text.encode()
        ):
            self.keep_user_files([path])
        write_text(path, text)
        write_json(self.root / _WRITTEN_FILES, written | {path.name: file_digest(path)})

    def keep_user_files(self, paths: list[Path]) -> None:
        """Copy files that are about to be replaced into `previous/`, under the same relative paths."""
        if not paths:
            return
        aside = self.new_previous_folder("files-")
        for path in paths:
            copy = aside / path.relative_to(self.root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(path, copy)
        log.warning(
            "%s is about to be replaced. The files that were added or changed there are kept in %s.",
            paths[0].relative_to(self.root).parts[0],
            aside,
        )

    def new_previous_folder(self, prefix: str = "") -> Path:
        numbered = (self.root / "previous" / f"{prefix}{number}" for number in itertools.count(1))
        aside = next(path for path in numbered if not path.exists())
        aside.mkdir(parents=True)
        return aside

    def set_training_aside(self) -> None:
        """Move all that training made into `previous/`, as a run folder that can still be exported."""
        # The record goes last: while it stands, what has not yet moved is still guarded by it.
        trained = self.page, self.report, self.model, self.checkpoints, self.metrics, self.training
        if not (moving := list(filter(Path.exists, trained))):
            return
        aside = self.new_previous_folder()
        for path in filter(Path.exists, (self.manifest, self.recipe)):
            shutil.copy(path, aside)
        for path in filter(Path.exists, (self.initial, self.assistant)):
            shutil.copytree(path, aside / path.name, copy_function=link_or_copy)
        for path in moving:
            path.rename(aside / path.name)
        log.info("The earlier training is now in %s", aside)


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy(source, destination, follow_symlinks=False)


def locate_model(name: str) -> Path:
    """The model that a Hub id, a model's folder or a run folder stands for."""
    run = RunFolder(Path(name).absolute())
    if not run.manifest.exists():
        return PinnedHub().fetch_model(name, weights=True)
    if not run.model.exists():
        raise AdaptError(f"The run in {name} has no model yet. Finish it, or `adapt export` a checkpoint.")
    require_whole(run.model)
    return run.model


def ensure(
    folder: Path, fingerprint: Fingerprint, write: Callable[[Path], Json | None], *, resumes: bool = False
) -> Json:
    """Have `write` fill a step's folder atomically, unless it is up to date and whole. Returns its summary.

    What checkpoints build on must come out as it was. If `write` `resumes`, it is given its unfinished work.
    """
    trained_on = _trained_on(folder, fingerprint)
    if is_current(folder, fingerprint):
        if not (damage := _damage(folder, trained_on)):
            log.info("%s/ is up to date", folder.name)
            return step_record(folder)["summary"]
        if folder.name in _RESULTS:
            raise _damaged(folder, damage)
        log.warning("%s, so its step is done again.", damage)
    if not trained_on and folder.name in _UNREPEATABLE and RunFolder(folder.parent).has_checkpoints:
        raise _irreplaceable(folder, "this run is too old to show whether a new one would be the same")

    log.info("Writing %s/", folder.name)
    with atomic_folder(folder, resumes=resumes) as draft:
        summary = write(draft) or {}
        digests = folder_digests(draft, but=_STEP_RECORD)
        if trained_on and not trained_on.items() <= digests.items():
            raise _irreplaceable(folder, "it comes out otherwise here, as on another processor or release")
        record = {"fingerprint": fingerprint, "summary": summary, "digests": digests}
        write_json(draft / _STEP_RECORD, record | {"tokenizer": _tokenizer_behind(folder)})
        _keep_user_files(folder)
    return step_record(folder)["summary"]


def remove_step(folder: Path) -> None:
    """Remove the folder of a step that the recipe does not need."""
    _keep_user_files(folder)
    discard(folder)


def _keep_user_files(folder: Path) -> None:
    """Whatever is not exactly as the step wrote it may be the user's work."""
    digests = (_read_step(folder) or {}).get("digests", {})

    def is_users(path: Path) -> bool:
        if path.is_symlink():
            return True
        if path.is_dir() or path == folder / _STEP_RECORD:
            return False
        digest = digests.get(path.relative_to(folder).as_posix())
        return digest is None or digest != file_digest(path)

    RunFolder(folder.parent).keep_user_files(sorted(filter(is_users, folder.rglob("*"))))


def require_whole(*folders: Path) -> None:
    """Refuse a step's folder that is not as it was written, or as training knew it."""
    for folder in folders:
        if damage := _damage(folder, _trained_on(folder)):
            raise _damaged(folder, damage)


def is_written(folder: Path) -> bool:
    return _read_step(folder) is not None


def is_current(folder: Path, fingerprint: Fingerprint) -> bool:
    if not (record := _read_step(folder)) or record["fingerprint"] != fingerprint:
        return False
    # A tokenizer that is trained again with the same settings may number its tokens otherwise.
    return record.get("tokenizer") in (None, _tokenizer_behind(folder))


def step_record(folder: Path) -> Json:
    """A finished step's `fingerprint` and `summary`."""
    if not (record := _read_step(folder)):
        raise _damaged(folder, f"{folder / _STEP_RECORD} is missing or damaged")
    return record


def _read_step(folder: Path) -> Json | None:
    return read_record(folder / _STEP_RECORD, "fingerprint", "summary")


def _tokenizer_behind(folder: Path) -> str | None:
    run = RunFolder(folder.parent)
    spec = run.tokenizer / "tokenizer.json"
    return (
        file_digest(spec) if spec.exists() and folder not in (run.corpus, run.tokenizer, run.model) else None
    )


def _damage(folder: Path, trained_on: Digests | None) -> str | None:
    for path in changed_files(folder, trained_on or (_read_step(folder) or {}).get("digests", {})):
        is_readable = read_record(path) if path.suffix == ".json" else path.exists()
        if not (is_readable and any(map(path.match, _EDITABLE))):
            return describe_change(path)
        log.warning("%s has been edited, and is used as it is.", path)
    return None


def _damaged(folder: Path, damage: str) -> AdaptError:
    run = RunFolder(folder.parent)
    if folder == run.written_replay or (folder == run.model and not run.has_checkpoints):
        return AdaptError(f"{damage}, and cannot be made again. Restore it from a copy, or {_RESTART}.")
    return AdaptError(
        f"{damage}. Restore it from a copy, or remove {folder} and have `adapt run` write it again."
    )


def _irreplaceable(folder: Path, reason: str) -> AdaptError:
    spare = " The finished model can also do without checkpoints/, if you remove that."
    return AdaptError(
        f"The checkpoints build on {folder}, which is missing or damaged, and {reason}. "
        f"Restore it from a copy, or {_RESTART}.{spare if RunFolder(folder.parent).model.exists() else ''}"
    )


@dataclass(frozen=True)
class TrainingRecord:
    """`training.json`: what the checkpoints are trained with."""

    inputs: Fingerprint
    """Of all the steps before training."""
    asked: Training
    resolved: Training
    """Kept beside what was asked, so that a later release with other defaults resumes the same plan."""
    run_id: str
    """W&B's name for the run."""
    budget: int | None = None
    """The tokens that `initial/` was made for, so that it is made alike after the run is lengthened."""
    share: float = 1.0
    """Of the budget that was asked for, what fitted `training.hours` where training began."""

    @classmethod
    def read(cls, folder: RunFolder) -> "TrainingRecord | None":
        if not (stored := _read_training(folder)):
            return None
        asked, resolved = Training(**stored["asked"]), Training(**stored["resolved"])
        later = {key: stored[key] for key in ("budget", "share") if key in stored}
        return cls(stored["inputs"], asked, resolved, stored["run_id"], **later)

    def write(self, folder: RunFolder) -> None:
        settings = {"asked": self.asked.chosen(), "resolved": self.resolved.model_dump(mode="json")}
        record = {"run_id": self.run_id, "inputs": self.inputs, "budget": self.budget, **settings}
        write_json(folder.training, record | {"share": self.share, "steps": _steps_to_train_on(folder)})

    @property
    def model_fingerprint(self) -> Fingerprint:
        return self.inputs | self.resolved.fingerprint("training", exclude=MACHINE_KEYS)


def _read_training(folder: RunFolder) -> Json | None:
    stored = read_record(folder.training, "run_id", "inputs", "asked", "resolved")
    if not stored and folder.manifest.exists() and folder.has_trained:
        raise AdaptError(
            f"{folder.training} is missing or damaged, and only it says what the run was trained with. "
            f"Restore it from a copy, or {_RESTART}."
        )
    return stored


def _steps_to_train_on(folder: RunFolder) -> Json:
    """The corpus is left out: evaluation sets may change it, and its splits have a digest of their own."""
    steps = {}
    for step in sorted(folder.root.glob("[!.]*/")):
        if step not in (folder.corpus, folder.model) and (record := _read_step(step)):
            # Also for checkpoints that are only away for a while.
            known = _recorded_digests(step, record["fingerprint"]) if folder.has_trained else None
            digests = known or record.get("digests")
            steps[step.name] = {
                "fingerprint": record["fingerprint"],
                "digests": digests or folder_digests(step, but=_STEP_RECORD),
            }
    return steps


def _trained_on(step: Path, fingerprint: Fingerprint | None = None) -> Digests | None:
    """The step's digests as the checkpoints know it, unless a new `fingerprint` asks for other content."""
    return _recorded_digests(step, fingerprint) if RunFolder(step.parent).has_checkpoints else None


def _recorded_digests(step: Path, fingerprint: Fingerprint | None) -> Digests | None:
    known = (_read_training(RunFolder(step.parent)) or {}).get("steps", {}).get(step.name)
    return known["digests"] if known and fingerprint in (None, known["fingerprint"]) else None


@dataclass(frozen=True)
class Run:
    """What the steps are given."""

    recipe: Recipe
    folder: RunFolder
    hub: PinnedHub
    base: Path | None
    """The base's folder, unless the model starts from random weights or there is none."""
    record: TrainingRecord | None = None
    """None until a model is ready to train, and in a run that ends at the tokenizer."""

    @property
    def result(self) -> Path:
        return self.folder.model if self.record else self.folder.tokenizer

    @property
    def needs_training(self) -> bool:
        return self.record is not None and not is_current(self.folder.model, self.record.model_fingerprint)
