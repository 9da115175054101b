"""Backing a run up to the Hub during training, and restoring it on another machine (`hub.checkpoints`).

`backup_repository.py` reads and writes the repository, and `backup_storage.py` accounts for its storage.
"""

import _thread
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from adapt.console import format_size, log
from adapt.errors import AdaptError, Stopped
from adapt.files import Digests, discard, file_digest, folder_digests, promote
from adapt.hub import despite_outage
from adapt.recipe import Hub, Recipe
from adapt.runs.backup_repository import BackupIndex, BackupRepository, record_files, repository_name
from adapt.runs.backup_storage import REMEDIES, prepared_steps
from adapt.runs.checkpoints import checkpoint_path, checkpoints_to_resume, steps_done
from adapt.runs.folder import RunFolder, link_or_copy
from adapt.runs.resume import TrainingRecord

# How often to look for a new checkpoint. The Hub limits the rate of commits.
_INTERVAL_SECONDS = 120
# How long uploads may fail before training stops. Chosen by judgement: most outages are shorter.
_PATIENCE_SECONDS = 3600


class UploadFailed(AdaptError):
    """Training has stopped at a checkpoint, and the backup on the Hub cannot be updated."""


@contextmanager
def restoring(
    folder: RunFolder, recipe: Recipe, *, restart: bool, previous: RunFolder | None
) -> Iterator[RunFolder]:
    """Yield the run to resume: `folder`, or its downloaded backup if `folder` is untrained or behind.

    The caller checks the recipe inside the block. Only if that succeeds is the backup installed or, with
    `restart`, moved to a branch. If the folder is for the version after `previous`, only a backup of that
    version counts.
    """
    if not (recipe.hub.checkpoints and recipe.trains):
        yield folder
        return
    before = TrainingRecord.read(previous) if previous else None
    record = TrainingRecord.read(folder) if folder.has_trained and not restart else None
    copy = None
    # Without local training an outage is an error, or a half-finished run could start from the beginning.
    with despite_outage("Training resumes from this machine's checkpoints.") if record else nullcontext():
        remote = BackupRepository(recipe.hub)
        index = None if restart else remote.index
        if index and before and index.version != before.version + 1:
            index = None
        if index and (not record or (record.run_id == index.run_id and _is_behind(folder, index))):
            log.info("Fetching step %d from %s. To start again, pass --restart.", index.step, remote.repo)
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
            f"The training in {repository_name(hub)} was done with a different {', '.join(changed_keys)}.\n"
            "To resume, restore the old settings, which are in that repository's recipe.yaml. Or choose "
            "another `hub.repo`, or pass --restart, which moves the old training to a branch and deletes "
            "nothing."
        )


@contextmanager
def backed_up(folder: RunFolder, hub: Hub) -> Iterator[None]:
    """Upload new checkpoints in the background, and the last one when the block ends for any reason.

    If uploads keep failing, training is stopped, because its progress would be lost with the machine.
    """
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    uploader, had_bars = _Uploader(folder, hub), not are_progress_bars_disabled()
    if had_bars:
        disable_progress_bars()  # They would be drawn over the training progress bar.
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
            f"Training has stopped after step {steps_done(folder.checkpoints)}, and its backup on the Hub "
            f"cannot be updated. {uploader.error}\nKeep {folder.root}. Run the same command to resume, or "
            "add `hub.checkpoints=false` to resume without a backup."
        ) from uploader.error


def _is_behind(folder: RunFolder, index: BackupIndex) -> bool:
    """Return whether the backup has trained further. A finished run without checkpoints is not behind."""
    return 0 < steps_done(folder.checkpoints) < index.step


def _install(copy: RunFolder, folder: RunFolder) -> None:
    """Move the backup into `folder`.

    The checkpoints come last. If this is interrupted, the folder counts as untrained and is restored again.
    """
    if folder.has_trained:
        folder.set_training_aside()
    _set_steps_aside(folder, copy)
    # The folder has no checkpoint by now, so whatever is left in checkpoints/ is the user's.
    folder.keep_changed_files(folder.checkpoints, {})
    for path in (*record_files(copy), *prepared_steps(copy), copy.checkpoints):
        if path.is_dir():
            promote(path, folder.root / path.name)
        elif path == copy.recipe:
            folder.write_file(folder.recipe, path.read_text(encoding="utf-8"))
        else:
            path.replace(folder.root / path.name)
    shutil.rmtree(copy.root)


def _set_steps_aside(folder: RunFolder, copy: RunFolder) -> None:
    """Move away the local steps that differ from the backup's. They may hold a user's files or long work."""
    names = {
        step.name
        for step in (*prepared_steps(folder), *prepared_steps(copy))
        if (folder.root / step.name).exists()
    }
    different = [
        name for name in names if folder_digests(folder.root / name) != folder_digests(copy.root / name)
    ]
    if not different:
        return
    aside = folder.new_previous_folder("prepared-")
    for path in filter(Path.exists, (folder.manifest, folder.recipe)):
        shutil.copy(path, aside)
    for name in different:
        (folder.root / name).rename(aside / name)
    log.info("The steps that were prepared on this machine have been moved to %s", aside)


class _Uploader(threading.Thread):
    def __init__(self, folder: RunFolder, hub: Hub) -> None:
        super().__init__(daemon=True)  # A second Ctrl-C need not wait for it.
        self.folder, self.hub = folder, hub
        self.ends = threading.Event()
        self.uploaded_step = 0
        self.error: Exception | None = None
        """Why the latest attempt failed, if it did."""
        self._failing_since = 0.0
        self._unsquashed: BackupRepository | None = None
        # Training handles signals only in the main thread.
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
                if self._unsquashed:  # Only a squash frees storage, so a failed squash is a failure too.
                    self._unsquashed.drop_history()
                self.error = self._unsquashed = None
            except Exception as error:  # The client raises many kinds.
                self._note_failure(error, is_last=is_last)

    def _note_failure(self, error: Exception, *, is_last: bool) -> None:
        if not self.error:
            self._failing_since = time.monotonic()
        self.error = error
        if is_last:
            outlook = " It exists only on this machine." if self.is_behind else ""
        elif time.monotonic() - self._failing_since >= _PATIENCE_SECONDS and self._can_stop_training:
            outlook = " This has failed for an hour, so training stops."
            _thread.interrupt_main(signal.SIGTERM)  # Unlike a real signal, it is harmless after training.
        else:
            outlook = " Training continues, but stops if this fails for an hour."
        if self.is_behind:
            log.warning("The latest checkpoint was not uploaded.%s %s", outlook, error)
        else:
            log.warning("Old checkpoints could not be removed from the Hub.%s %s", outlook, error)

    def _upload(self, *, is_last: bool) -> None:
        remote = BackupRepository(self.hub)
        with self._snapshot() as copy:
            record = TrainingRecord.read(copy)
            assert record
            step, files = steps_done(copy.checkpoints), self._digests_of(copy.root)
            ours = BackupIndex(record.run_id, step, files, version=record.version)
            theirs = remote.index
            if theirs and (theirs.run_id != ours.run_id or theirs.step > ours.step):
                if self.uploaded_step:
                    raise AdaptError(f"Another job writes to {remote.repo}. Give each its own `hub.repo`.")
                remote.set_aside()
            if missing := remote.missing(ours.files):
                size = sum((copy.root / name).stat().st_size for name in missing)
                total_steps = record.resolved.stage_steps()[-1].stop
                if not self._is_due(remote, size, ours.step, total_steps, is_last=is_last):
                    return
                remote.upload(copy.root, ours)
        self.uploaded_step, self._unsquashed = ours.step, remote
        log.info("Step %d is in %s", ours.step, remote.repo)

    def _is_due(self, remote: "BackupRepository", size: int, step: int, steps: int, *, is_last: bool) -> bool:
        """Return whether to upload `size` bytes now. Raise if they do not fit and waiting cannot help."""
        storage, uploaded = remote.storage(self.hub.storage), remote.index
        if uploaded and not is_last and size <= storage.limit - storage.kept_bytes:
            return storage.is_due(size, (step - uploaded.step) / max(steps - uploaded.step, 1))
        if size > storage.free_bytes:
            free = format_size(max(storage.free_bytes, 0))
            raise AdaptError(
                f"The upload needs {format_size(size)}, but only {free} of the recipe's `hub.storage` is "
                f"free in {remote.repo}. A replaced checkpoint uses space for 36 hours, and a `previous-` "
                "branch until you delete it. "
                f"{REMEDIES}"
            )
        return True

    @contextmanager
    def _snapshot(self) -> Iterator[RunFolder]:
        """Yield a copy of the run made of hard links, since training changes the files during an upload."""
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
            for path in record_files(folder):  # After the checkpoints, so that the metrics cover their steps.
                shutil.copy(path, copy.root)
            yield copy
        finally:
            discard(copy.root)

    def _digests_of(self, root: Path) -> Digests:
        """Return the digests of the files. They are cached, since the initial model can be very large."""
        digests = {}
        for path in filter(Path.is_file, sorted(root.rglob("*"))):
            name = path.relative_to(root).as_posix()
            if (version := (name, path.stat().st_mtime_ns)) not in self._digests:
                self._digests[version] = file_digest(path)
            digests[name] = self._digests[version]
        return digests
