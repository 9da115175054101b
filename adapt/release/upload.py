"""Uploading the result's folder to the Hub, in one commit.

The order is what makes it safe. Every refusal comes before any change. Then the gate is set, then the
files go up, and only then does the repository become public, if the recipe asks for that.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import partial
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from adapt.console import log
from adapt.errors import AdaptError
from adapt.hub import delayed_progress_bar, despite_outage, open_repository, repository_files, retried
from adapt.recipe import Hub
from adapt.release.authorship import CARD, has_own_card, is_generated

if TYPE_CHECKING:
    from huggingface_hub import CommitOperationAdd
    from huggingface_hub.hf_api import RepoFile

# This title distinguishes adapt's commits from all others, also in existing repositories. Do not change it.
_COMMIT_TITLE = "Upload with adapt"
_MADE_BY_THE_HUB = ".gitattributes"
# Where the result's card goes while the repository keeps its owner's.
_SECOND_CARD = "README-adapt.md"
# Left by an earlier upload, these would be loaded in place of the new files, or beside them.
_REPLACED = (
    "model*.safetensors*",
    "generation_config.json",
    "adapter_config.json",
    "tokenizer.model",
    "tekken.json",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.*",
    "additional_chat_templates/*",
    _SECOND_CARD,
)
# A model in any format and any folder, with the files that only serve to load it.
_WEIGHTS = (
    *("*.safetensors", "*.gguf", "*.onnx", "*.onnx_data", "*.onnx.data", "*model*.bin", "*.pt", "*.pth"),
    *("*.ckpt", "*.h5", "*.msgpack", "*.tflite", "*.llamafile", "*.index.json", "*Modelfile"),
)
# While these stay the same, so does the model, and a conversion of it is still right.
_MODEL = ("model*.safetensors", "tokenizer.json")


def upload(folder: Path, hub: Hub, *, replaces_card: bool = False) -> str:
    """Publish the folder as the recipe's `hub` section says, and return the repository's URL.

    A card in the repository that its owner wrote or edited is kept, unless the upload `replaces_card`.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    files = published_files(folder)
    with _advising_a_retry(folder):
        repository = _Repository(hub)
        refusal = repository.visibility_refusal() or repository.tokenizer_refusal(files)
    if refusal:  # A retry would not help, so this error does not advise one.
        raise AdaptError(refusal)

    api, repo, what = repository.api, repository.name, repository.what
    with _advising_a_retry(folder):
        has_other_card = CARD in files and repository.has_owners_card(folder)
        if has_other_card and not replaces_card:
            files[_SECOND_CARD] = files.pop(CARD)
        additions = {name: CommitOperationAdd(name, path) for name, path in files.items()}
        stale = repository.stale_files(additions)
        if hub.gated:
            retried(what, partial(api.update_repo_settings, repo, gated=hub.gated))
        # Not `upload_folder`, which may make several commits, and between them a model that does not load.
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *map(CommitOperationDelete, stale),
            *additions.values(),
        ]
        # With its parent named, the commit fails if anyone has changed the repository since it was checked.
        commit = partial(api.create_commit, commit_message=_COMMIT_TITLE, parent_commit=repository.commit)
        retried(what, lambda: commit(repo, operations))
        if not hub.private:
            retried(what, partial(api.update_repo_settings, repo, private=False))

    if stale:
        log.info("Removed these outdated files from %s. Its history has them: %s", repo, ", ".join(stale))
    if has_other_card and replaces_card:
        log.info("The card of %s was replaced. The repository's history has the earlier one.", repo)
    elif has_other_card:
        log.warning(
            "%s has a card that adapt did not write or that was edited, so it was kept. This result's "
            "figures and licence are in %s there. `adapt push` replaces the card.",
            repo,
            _SECOND_CARD,
        )
    return f"{api.endpoint}/{repo}"


def check_repository(hub: Hub) -> None:
    """Refuse, before any training, a repository that cannot be written to or would show too much."""
    with despite_outage(f"{hub.repo} will be checked at the upload instead."):
        if refusal := _Repository(hub).visibility_refusal():
            raise AdaptError(refusal)


def published_files(folder: Path) -> dict[str, Path]:
    """Return the files to upload, by name. Hidden files are left out: they may hold paths or secrets."""
    files = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in name.parts):
            files[name.as_posix()] = path
    return files


class _Repository:
    """The repository to publish in, as of the commit that it had when it was opened."""

    def __init__(self, hub: Hub) -> None:
        from huggingface_hub import HfApi

        assert hub.repo
        self.api, self.hub = HfApi(), hub
        self.name, self.is_private, self.commit = open_repository(hub.repo)
        self.what = f"the upload to {self.name}"
        self.files = repository_files(self.name, self.commit)

    def visibility_refusal(self) -> str | None:
        if self.hub.private and not self.is_private:
            return (
                f"{self.name} is public, and the recipe asks for a private repository. Make it private on "
                "the Hub, choose another `hub.repo`, or set `hub.private=false`."
            )
        if self.is_private and not self.hub.private:
            for revision in self._revisions():
                for file, commit in self._added_by_others(revision):
                    return (
                        f"`hub.private=false` would also publish {file.path}, which adapt did not upload to "
                        f"{self.name} (commit {commit[:7]}). A public repository shows all its branches and "
                        "its history, deleted files included. Choose another `hub.repo`, or upload with "
                        "`hub.private=true` and make the repository public yourself, in its settings."
                    )
        return None

    def tokenizer_refusal(self, files: Iterable[str]) -> str | None:
        if "config.json" in files or not _matching(self.files, _WEIGHTS):
            return None
        return f"{self.name} holds a model, which another tokenizer would break. Choose another `hub.repo`."

    def has_owners_card(self, folder: Path) -> bool:
        """Return whether the folder's card would overwrite one that somebody wrote or edited."""
        if CARD not in self.files:
            return False
        with TemporaryDirectory() as scratch:
            fetch = partial(self.api.hf_hub_download, revision=self.commit, local_dir=scratch)
            request = partial(fetch, self.name, CARD, tqdm_class=delayed_progress_bar())
            card = Path(retried(self.what, request))
            if is_generated(card) or card.read_bytes() == (folder / CARD).read_bytes():
                return False
        if not has_own_card(folder):
            return True
        # A card that the user edits in the run folder replaces the one that was uploaded before it.
        edits = (file.blob_id for file, _ in self._added_by_others(self.commit))
        return self.files[CARD].blob_id in edits

    def stale_files(self, additions: dict[str, "CommitOperationAdd"]) -> list[str]:
        """Return the files that do not belong with the new ones, such as the weights of an older model."""
        is_same_model = all(
            name in self.files and _has_content(self.files[name], additions[name])
            for name in _matching(additions, _MODEL)
        )
        others = [name for name in self.files if name not in additions]
        return _matching(others, _REPLACED if is_same_model else _REPLACED + _WEIGHTS)

    def _revisions(self) -> list[str]:
        """Return the newest commit of each branch, tag and pull request."""
        refs = retried(self.what, partial(self.api.list_repo_refs, self.name, include_pull_requests=True))
        others = (*refs.branches, *refs.tags, *refs.converts, *(refs.pull_requests or ()))
        return list(dict.fromkeys([self.commit, *(ref.target_commit for ref in others)]))

    def _added_by_others(self, revision: str) -> Iterator[tuple["RepoFile", str]]:
        """Yield each file that a commit other than adapt's added or changed, with that commit's id."""
        commits = retried(self.what, partial(self.api.list_repo_commits, self.name, revision=revision))
        for commit, parent in zip_longest(commits, commits[1:]):
            if commit.title == _COMMIT_TITLE:
                continue
            before = repository_files(self.name, parent.commit_id) if parent else {}
            for name, file in repository_files(self.name, commit.commit_id).items():
                is_unchanged = name in before and before[name].blob_id == file.blob_id
                if name != _MADE_BY_THE_HUB and not is_unchanged:
                    yield file, commit.commit_id


def _matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]


def _has_content(file: "RepoFile", addition: "CommitOperationAdd") -> bool:
    from huggingface_hub.utils.sha import git_hash

    if file.size != addition.upload_info.size:
        return False
    if file.lfs:
        return file.lfs.sha256 == addition.upload_info.sha256.hex()
    with addition.as_file() as content:
        return file.blob_id == git_hash(content.read())


@contextmanager
def _advising_a_retry(folder: Path) -> Iterator[None]:
    try:
        yield
    # The client raises RuntimeError for a large file that failed, and ValueError for a rejected card.
    except (AdaptError, RuntimeError, ValueError) as error:
        raise AdaptError(
            f"{error}\nNothing is lost: the result is in {folder}, and the same command uploads it."
        ) from error
