"""Publishing a folder. A repository stays private until its files and its gate are in place."""

from collections.abc import Sequence
from pathlib import Path

from adapt.errors import AdaptError
from adapt.hub import explained
from adapt.recipe.hub import Hub

# Left by an earlier upload, these would be loaded in place of the new files, or beside them.
_REPLACED = ["model*.safetensors*", "tokenizer*", "*.model", "chat_template.*", "special_tokens_map.json"]


def check_repository(hub: Hub) -> str:
    """Create the repository if need be, since nothing else proves the right to, and return its full name."""
    from huggingface_hub import HfApi

    assert hub.repo
    api = HfApi()
    with explained(f"writing to {hub.repo}"):
        repo = api.create_repo(hub.repo, private=True, exist_ok=True).repo_id
        api.auth_check(repo, write=True)
        is_private = api.model_info(repo).private
    if hub.private and not is_private:
        raise AdaptError(
            f"{repo} is public, and the recipe asks for a private repository. Make it private on the Hub, "
            "choose another `hub.repo`, or set `hub.private=false`."
        )
    return repo


def upload(folder: Path, hub: Hub, leave_out: Sequence[str]) -> str:
    """Upload in one commit, and return the repository's address."""
    from huggingface_hub import HfApi

    api = HfApi()
    try:
        repo = check_repository(hub)
        with explained(f"the upload to {repo}"):
            if hub.gated:
                api.update_repo_settings(repo, gated=hub.gated)
            api.upload_folder(
                repo_id=repo,
                folder_path=folder,
                ignore_patterns=list(leave_out),
                delete_patterns=_REPLACED,
                commit_message="Upload with adapt",
            )
            if not hub.private:
                api.update_repo_settings(repo, private=False)
    except (AdaptError, RuntimeError) as error:  # The client reports a failed large file as the latter.
        raise AdaptError(
            f"{error}\nNothing is lost: the result is in {folder}, and the same command uploads it."
        ) from error
    return f"{api.endpoint}/{repo}"
