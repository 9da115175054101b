"""A copy of the run in a private repository on the Hub, from which another machine goes on.

The repository is laid out as a run folder. Its `backup.json` says whose training it holds, how far that has
come, each file's digest, and what recent uploads replaced. It changes in the same commit as the files, so
the copy is always whole.
"""

import _thread
import json
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from adapt.console import format_size, log
from adapt.errors import AdaptError, Stopped
from adapt.files import Digests, changed_files, discard, file_digest, folder_digests, promote
from adapt.hub import delayed_progress_bar, despite_outage, open_repository, repository_files, retried
from adapt.recipe import Hub
from adapt.runs.backup_storage import REMEDIES, Storage, Upload, prepared_steps, recent
from adapt.runs.checkpoints import STATE_FILE, checkpoint_path, checkpoints_to_resume, steps_done
from adapt.runs.folder import RunFolder, link_or_copy
from adapt.runs.migrate import migrate
from adapt.runs.resume import TrainingRecord

if TYPE_CHECKING:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

_INDEX = "backup.json"
# How often to look for a new checkpoint. The Hub limits the rate of commits.
_INTERVAL_SECONDS = 120
# How long uploads may fail before training stops. A judgement: most outages are over by then.
_PATIENCE_SECONDS = 3600


class UploadFailed(AdaptError):
    """Training has stopped at a checkpoint, and the copy on the Hub cannot be updated."""


@dataclass(frozen=True)
class _Index:
    run_id: str
    step: int
    files: Digests
    uploads: tuple[Upload, ...] = ()

    @classmethod
    def parse(cls, content: bytes) -> "_Index | None":
        """None unless it is well formed and lists a run that can be resumed."""
        try:
            index = TypeAdapter(cls).validate_json(content, strict=True)
        except ValidationError:
            return None
        run, paths = RunFolder(Path()), set(map(Path, index.files))
        needed = {*_records(run), checkpoint_path(run.checkpoints, index.step) / STATE_FILE}
        leaves_the_folder = any(path.is_absolute() or ".." in path.parts for path in paths)
        return index if needed <= paths and not leaves_the_folder else None


@contextmanager
def restoring(folder: RunFolder, hub: Hub, *, restart: bool) -> Iterator[RunFolder]:
    """Yield the run to go on from: the folder, or its copy if the folder has not trained or is behind.

    The block checks the recipe. Only once that has passed is the copy installed or, to restart, set aside.
    """
    record = TrainingRecord.read(folder) if folder.has_trained and not restart else None
    copy = None
    # With no training here, going on unseen could begin anew what is half done.
    with despite_outage("Training goes on from this machine's checkpoints.") if record else nullcontext():
        remote = _Remote(hub)
        index = None if restart else remote.index
        if index and (not record or (record.run_id == index.run_id and _is_behind(folder, index))):
            log.info("Fetching step %d from %s. To train anew, pass --restart.", index.step, remote.repo)
            copy = remote.download(folder.root / ".restoring")
    try:
        yield copy or folder
    except AdaptError:
        if copy:
            discard(copy.root)  # Its files would mix with those of another `hub.repo`.
        raise
    if copy:
        _install(copy, folder)
    elif restart and remote.index:
        remote.set_aside()


def refuse_changed_recipe(hub: Hub, changed_keys: list[str]) -> None:
    if changed_keys:
        raise AdaptError(
            f"The training in {_repository(hub)} was done with another {', '.join(changed_keys)}.\n"
            "Put that back to resume (recipe.yaml there has the old settings), choose another `hub.repo`, "
            "or pass --restart, which moves the old training to a branch and deletes nothing."
        )


@contextmanager
def backed_up(folder: RunFolder, hub: Hub) -> Iterator[None]:
    """Upload new checkpoints in the background, and the last one as the block ends, however it does.

    If uploads keep failing, training is stopped: it would be lost with the machine.
    """
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    uploader, had_bars = _Uploader(folder, hub), not are_progress_bars_disabled()
    if had_bars:
        disable_progress_bars()  # They would run through training's own.
    uploader.start()
    try:
        try:
            yield
        finally:
            uploader.ends.set()
            if had_bars:
                enable_progress_bars()
            log.info("Waiting for the upload of the last checkpoint")
            uploader.join()
    except Stopped:
        if not uploader.error:
            raise
        raise UploadFailed(
            f"Training has stopped after step {steps_done(folder.checkpoints)}, and its copy on the Hub "
            f"cannot be updated. {uploader.error}\nKeep {folder.root}. The same command resumes, and with "
            "`hub.checkpoints=false` it does so without the copy."
        ) from uploader.error


def _repository(hub: Hub) -> str:
    return f"{hub.repo}-checkpoints"


def _is_behind(folder: RunFolder, index: _Index) -> bool:
    """A finished model whose checkpoints were deleted to make room is not."""
    return 0 < steps_done(folder.checkpoints) < index.step


def _install(copy: RunFolder, folder: RunFolder) -> None:
    """The checkpoints come last: a folder that lacks them has not trained, and is filled again."""
    if folder.has_trained:
        folder.set_training_aside()
    _set_steps_aside(folder, copy)
    for path in (*_records(copy), *prepared_steps(copy), copy.checkpoints):
        if path.is_dir():
            promote(path, folder.root / path.name)
        else:
            path.replace(folder.root / path.name)
    shutil.rmtree(copy.root)


def _set_steps_aside(folder: RunFolder, copy: RunFolder) -> None:
    """Those that the copy does not have alike: they may hold a user's files, or hours of work."""
    names = {
        step.name
        for step in (*prepared_steps(folder), *prepared_steps(copy))
        if (folder.root / step.name).exists()
    }
    if not (own := [n for n in names if folder_digests(folder.root / n) != folder_digests(copy.root / n)]):
        return
    aside = folder.new_previous_folder("prepared-")
    for path in filter(Path.exists, (folder.manifest, folder.recipe)):
        shutil.copy(path, aside)
    for name in own:
        (folder.root / name).rename(aside / name)
    log.info("What was prepared on this machine is now in %s", aside)


def _records(folder: RunFolder) -> tuple[Path, ...]:
    return folder.manifest, folder.recipe, folder.training, folder.metrics


class _Uploader(threading.Thread):
    def __init__(self, folder: RunFolder, hub: Hub) -> None:
        super().__init__(daemon=True)  # A second Ctrl-C need not wait for it.
        self.folder, self.hub = folder, hub
        self.ends = threading.Event()
        self.uploaded_step = 0
        self.error: Exception | None = None
        """Why the latest attempt failed, if it did."""
        self._failing_since = 0.0
        self._unsquashed: _Remote | None = None
        # Training takes signals only in the main thread.
        self._can_stop_training = threading.current_thread() is threading.main_thread()
        self._digests: dict[tuple[str, int], str] = {}

    @property
    def is_behind(self) -> bool:
        return steps_done(self.folder.checkpoints) > self.uploaded_step

    def run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self.ends.wait(_INTERVAL_SECONDS)
            try:
                if self.is_behind:
                    self._upload(is_last=is_last)
                if self._unsquashed:  # Without a squash no room comes back, so its failure counts too.
                    self._unsquashed.drop_history()
                self.error = self._unsquashed = None
            except Exception as error:  # The client raises many kinds.
                self._note_failure(error, is_last=is_last)

    def _note_failure(self, error: Exception, *, is_last: bool) -> None:
        if not self.error:
            self._failing_since = time.monotonic()
        self.error = error
        if is_last:
            outlook = " It is on this machine alone." if self.is_behind else ""
        elif time.monotonic() - self._failing_since >= _PATIENCE_SECONDS and self._can_stop_training:
            outlook = " This has failed for an hour, so training stops."
            _thread.interrupt_main(signal.SIGTERM)  # Unlike a real signal, it is harmless after training.
        else:
            outlook = " Training goes on, and stops if this fails for an hour."
        if self.is_behind:
            log.warning("The latest checkpoint was not uploaded.%s %s", outlook, error)
        else:
            log.warning("Old checkpoints could not be removed from the Hub.%s %s", outlook, error)

    def _upload(self, *, is_last: bool) -> None:
        remote = _Remote(self.hub)
        with self._snapshot() as copy:
            record = TrainingRecord.read(copy)
            assert record
            ours = _Index(record.run_id, steps_done(copy.checkpoints), self._digests_of(copy.root))
            theirs = remote.index
            if theirs and (theirs.run_id != ours.run_id or theirs.step > ours.step):
                if self.uploaded_step:
                    raise AdaptError(f"Another job writes to {remote.repo}. Give each its own `hub.repo`.")
                remote.set_aside()
            if missing := remote.missing(ours.files):
                size = sum((copy.root / name).stat().st_size for name in missing)
                if not self._is_due(
                    remote, size, ours.step, record.resolved.stage_steps()[-1].stop, is_last=is_last
                ):
                    return
                remote.upload(copy.root, ours)
        self.uploaded_step, self._unsquashed = ours.step, remote
        log.info("Step %d is in %s", ours.step, remote.repo)

    def _is_due(self, remote: "_Remote", size: int, step: int, steps: int, *, is_last: bool) -> bool:
        """Whether to upload so many bytes now. It is an error if they do not fit and cannot wait for room."""
        storage, uploaded = remote.storage(self.hub.storage), remote.index
        if uploaded and not is_last and size <= storage.limit - storage.kept_bytes:
            return storage.is_due(size, (step - uploaded.step) / max(steps - uploaded.step, 1))
        if size > storage.free_bytes:
            free = format_size(max(storage.free_bytes, 0))
            raise AdaptError(
                f"The upload needs {format_size(size)}, and {remote.repo} has {free} left of `hub.storage`. "
                "Replaced checkpoints count for 36 hours, and `previous-` branches until you delete them. "
                f"{REMEDIES}"
            )
        return True

    @contextmanager
    def _snapshot(self) -> Iterator[RunFolder]:
        """Training prunes checkpoints and appends metrics while they go up. Hard links take no room."""
        folder = self.folder
        copy = RunFolder(folder.root / ".uploading")
        discard(copy.root)
        try:
            steps = checkpoints_to_resume(folder.checkpoints)
            for path in (
                *(checkpoint_path(folder.checkpoints, step) for step in steps),
                *prepared_steps(folder),
            ):
                shutil.copytree(path, copy.root / path.relative_to(folder.root), copy_function=link_or_copy)
            for path in _records(folder):  # After the checkpoints, so that the metrics reach as far.
                shutil.copy(path, copy.root)
            yield copy
        finally:
            discard(copy.root)

    def _digests_of(self, root: Path) -> Digests:
        """Each file is read once, since the initial model alone can have many gigabytes."""
        digests = {}
        for path in filter(Path.is_file, sorted(root.rglob("*"))):
            name = path.relative_to(root).as_posix()
            if (version := (name, path.stat().st_mtime_ns)) not in self._digests:
                self._digests[version] = file_digest(path)
            digests[name] = self._digests[version]
        return digests


class _Remote:
    """The repository, as of the commit that it had when opened or that was last made here."""

    def __init__(self, hub: Hub) -> None:
        from huggingface_hub import HfApi

        self.api = HfApi()
        self.repo, is_private, self.commit = open_repository(_repository(hub))
        if not is_private:
            raise AdaptError(
                f"{self.repo} is public, and `hub.checkpoints` would put your text there. Make it private on "
                "the Hub, or choose another `hub.repo`."
            )
        self.what = f"the checkpoints in {self.repo}"
        self.sizes = {name: file.size for name, file in repository_files(self.repo, self.commit).items()}
        self.index = self._read_index()

    def _read_index(self) -> _Index | None:
        if self.sizes.keys() <= {".gitattributes", "README.md"}:
            return None
        if _INDEX not in self.sizes:
            raise AdaptError(
                f"{self.repo} holds other files than a run's copy, and `hub.checkpoints` would overwrite "
                "them. Choose another `hub.repo`."
            )
        if not (index := self._index_at(self.commit)):
            raise AdaptError(
                f"{_INDEX} in {self.repo} is damaged, so the copy cannot be checked. Choose another "
                "`hub.repo`. To go on from the copy, first `hf download` it into an empty `output`."
            )
        return index

    def _index_at(self, commit: str) -> _Index | None:
        with TemporaryDirectory() as scratch:
            fetch = partial(self.api.hf_hub_download, revision=commit, local_dir=scratch)
            path = retried(self.what, partial(fetch, self.repo, _INDEX, tqdm_class=delayed_progress_bar()))
            return _Index.parse(Path(path).read_bytes())

    def storage(self, limit: int) -> Storage:
        """The copies that were set aside count too, with what their uploads replaced."""
        kept, uploads = sum(self.sizes.values()), list(self._uploads())
        for branch in retried(self.what, partial(self.api.list_repo_refs, self.repo)).branches:
            if branch.name == "main":
                continue
            files = repository_files(self.repo, branch.target_commit)
            kept += sum(file.size for file in files.values())
            if _INDEX in files and (index := self._index_at(branch.target_commit)):
                uploads += index.uploads
        return Storage(limit, kept, uploads, time.time())

    def missing(self, files: Digests) -> list[str]:
        """Which of these files it lacks, or has in another version."""
        there = self._files()
        return [name for name, digest in files.items() if name not in self.sizes or there.get(name) != digest]

    def download(self, root: Path) -> RunFolder:
        """An attempt that was cut short leaves its files in `root`, and the next one takes them up."""
        assert self.index
        fetch = partial(self.api.snapshot_download, revision=self.commit, tqdm_class=delayed_progress_bar())
        retried(self.what, partial(fetch, self.repo, local_dir=root))
        if damaged := next(changed_files(root, self.index.files), None):
            shutil.rmtree(root)
            raise AdaptError(
                f"{damaged.relative_to(root)} came from {self.repo} missing or changed. Try again, or pass "
                "--restart, which moves the old training aside and deletes nothing."
            )
        copy = RunFolder(root)
        for checkpoint in copy.checkpoints.iterdir():  # Those of an earlier attempt may be incomplete.
            if not any(name.startswith(f"checkpoints/{checkpoint.name}/") for name in self.index.files):
                discard(checkpoint)
        migrate(copy)
        return copy

    def upload(self, root: Path, index: _Index) -> None:
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        added = self.missing(index.files)
        deleted = [name for name in self._files() if name in self.sizes and name not in index.files]
        upload = Upload(time.time(), sum(self.sizes.get(name, 0) for name in (*added, *deleted)))
        index = replace(index, uploads=(*recent(self._uploads(), upload.time), upload))
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *map(CommitOperationDelete, deleted),
            *(CommitOperationAdd(name, root / name) for name in added),
            CommitOperationAdd(_INDEX, json.dumps(asdict(index), indent=2).encode()),
        ]
        self._commit(operations, f"Save step {index.step}")

    def set_aside(self) -> None:
        """Move the copy to a branch of its own."""
        from huggingface_hub import CommitOperationDelete

        assert self.index
        branch = f"previous-{self.index.run_id}-step-{self.index.step}"
        create = partial(self.api.create_branch, branch=branch, revision=self.commit, exist_ok=True)
        retried(self.what, partial(create, self.repo))
        deletions = [CommitOperationDelete(name) for name in self.sizes.keys() & {_INDEX, *self._files()}]
        self._commit([*deletions], f"Move the run to {branch}")
        self.index, self.sizes = None, {}
        log.warning("The earlier training in %s is now on its branch %s.", self.repo, branch)

    def drop_history(self) -> None:
        """A deleted checkpoint counts towards the account's storage for as long as a commit has it."""
        retried(self.what, partial(self.api.super_squash_history, self.repo))

    def _uploads(self) -> tuple[Upload, ...]:
        return self.index.uploads if self.index else ()

    def _files(self) -> Digests:
        return self.index.files if self.index else {}

    def _commit(self, operations: list["CommitOperationAdd | CommitOperationDelete"], message: str) -> None:
        commit = partial(self.api.create_commit, commit_message=message, parent_commit=self.commit)
        self.commit = retried(self.what, lambda: commit(self.repo, operations)).oid
