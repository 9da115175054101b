"""The private repository on the Hub that holds the backup of a run.

It has the layout of a run folder. Its index, `backup.json`, names the training run and its step, and lists
each file's digest and what recent uploads replaced. The index changes in the same commit as the files, so
the backup is always complete.
"""

import json
import shutil
import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import Digests, changed_files, discard
from adapt.hub import delayed_progress_bar, open_repository, repository_files, retried
from adapt.recipe import Hub
from adapt.runs.backup_storage import Storage, Upload, recent
from adapt.runs.checkpoints import STATE_FILE, checkpoint_path
from adapt.runs.folder import RunFolder
from adapt.runs.migrate import migrate

if TYPE_CHECKING:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

_INDEX = "backup.json"


def repository_name(hub: Hub) -> str:
    return f"{hub.repo}-checkpoints"


def record_files(folder: RunFolder) -> tuple[Path, ...]:
    return folder.manifest, folder.recipe, folder.training, folder.metrics


@dataclass(frozen=True)
class BackupIndex:
    run_id: str
    step: int
    files: Digests
    uploads: tuple[Upload, ...] = ()
    version: int = 1

    @classmethod
    def parse(cls, content: bytes) -> "BackupIndex | None":
        """Return the index, or None if it is malformed or does not list a run that can be resumed."""
        try:
            index = TypeAdapter(cls).validate_json(content, strict=True)
        except ValidationError:
            return None
        run, paths = RunFolder(Path()), set(map(Path, index.files))
        needed = {*record_files(run), checkpoint_path(run.checkpoints, index.step) / STATE_FILE}
        leaves_the_folder = any(path.is_absolute() or ".." in path.parts for path in paths)
        return index if needed <= paths and not leaves_the_folder else None


class BackupRepository:
    """The repository at one commit: the latest when it was opened, or the last that this object made."""

    def __init__(self, hub: Hub) -> None:
        from huggingface_hub import HfApi

        self.api = HfApi()
        self.repo, is_private, self.commit = open_repository(repository_name(hub))
        if not is_private:
            raise AdaptError(
                f"{self.repo} is public, and `hub.checkpoints` would put your text there. Make it private on "
                "the Hub, or choose another `hub.repo`."
            )
        self.what = f"the checkpoints in {self.repo}"
        self.sizes = {name: file.size for name, file in repository_files(self.repo, self.commit).items()}
        self.index = self._read_index()

    def _read_index(self) -> BackupIndex | None:
        if self.sizes.keys() <= {".gitattributes", "README.md"}:
            return None
        if _INDEX not in self.sizes:
            raise AdaptError(
                f"{self.repo} holds other files than a backup, and `hub.checkpoints` would overwrite "
                "them. Choose another `hub.repo`."
            )
        index = self._index_at(self.commit)
        if not index:
            raise AdaptError(
                f"{_INDEX} in {self.repo} is damaged, so the backup cannot be checked. Choose another "
                "`hub.repo`. To resume from the backup, first `hf download` it into an empty `output`."
            )
        return index

    def _index_at(self, commit: str) -> BackupIndex | None:
        with TemporaryDirectory() as scratch:
            fetch = partial(self.api.hf_hub_download, revision=commit, local_dir=scratch)
            path = retried(self.what, partial(fetch, self.repo, _INDEX, tqdm_class=delayed_progress_bar()))
            return BackupIndex.parse(Path(path).read_bytes())

    def storage(self, limit: int) -> Storage:
        """Return the storage in use. It includes backups on other branches and the files they replaced."""
        kept, uploads = sum(self.sizes.values()), list(self._uploads())
        for branch in retried(self.what, partial(self.api.list_repo_refs, self.repo)).branches:
            if branch.name == "main":
                continue
            files = repository_files(self.repo, branch.target_commit)
            kept += sum(file.size for file in files.values())
            index = self._index_at(branch.target_commit) if _INDEX in files else None
            if index:
                uploads += index.uploads
        return Storage(limit, kept, uploads, time.time())

    def missing(self, files: Digests) -> list[str]:
        """Return the names of the files that the repository lacks or has in another version."""
        stored = self._files()
        return [
            name for name, digest in files.items() if name not in self.sizes or stored.get(name) != digest
        ]

    def download(self, root: Path) -> RunFolder:
        """Download the backup into `root`, reusing the files that an interrupted attempt left there."""
        assert self.index
        fetch = partial(self.api.snapshot_download, revision=self.commit, tqdm_class=delayed_progress_bar())
        retried(self.what, partial(fetch, self.repo, local_dir=root))
        if damaged := next(changed_files(root, self.index.files), None):
            shutil.rmtree(root)
            raise AdaptError(
                f"{damaged.relative_to(root)} is missing or damaged in the download from {self.repo}. Try "
                "again, or pass --restart, which moves the old training aside and deletes nothing."
            )
        copy = RunFolder(root)
        for checkpoint in copy.checkpoints.iterdir():  # An earlier attempt's checkpoints may be incomplete.
            if not any(name.startswith(f"checkpoints/{checkpoint.name}/") for name in self.index.files):
                discard(checkpoint)
        migrate(copy)
        return copy

    def upload(self, root: Path, index: BackupIndex) -> None:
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
        """Move the backup to a branch of its own."""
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
        """Squash the history. A deleted checkpoint uses storage for as long as a commit contains it."""
        retried(self.what, partial(self.api.super_squash_history, self.repo))

    def _uploads(self) -> tuple[Upload, ...]:
        return self.index.uploads if self.index else ()

    def _files(self) -> Digests:
        return self.index.files if self.index else {}

    def _commit(self, operations: list["CommitOperationAdd | CommitOperationDelete"], message: str) -> None:
        commit = partial(self.api.create_commit, commit_message=message, parent_commit=self.commit)
        self.commit = retried(self.what, lambda: commit(self.repo, operations)).oid
