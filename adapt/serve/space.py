"""`adapt push --space`: the page as a Hugging Face Space, which loads the published model.

A Space holds only what is listed in `_space_files`, so no correction, rating or text of the team's goes up.
"""

import json
import platform
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from importlib import metadata
from pathlib import Path

import yaml

from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import read_json
from adapt.hub import PinnedHub, retried
from adapt.recipe import Hub, load_recipe
from adapt.release.step import push
from adapt.serve.about import About
from adapt.serve.page import build_page
from adapt.serve.review import open_finished_run
from adapt.serve.served_model import ServedModel, check_servable
from adapt.serve.server import launch

_SETTINGS = "page.json"
_PACKAGE = Path(__file__).parents[1]
_APP = f'''from pathlib import Path

from adapt.serve.space import run_space

run_space(Path(__file__).with_name("{_SETTINGS}"))
'''


def push_with_space(root: Path, overrides: Sequence[str], *, dry_run: bool) -> None:
    """Publish the model, and then its page. Every refusal of the Space comes before either."""
    folder, model = open_finished_run(root)
    check_servable(model)
    hub, about = load_recipe(folder.recipe, overrides).hub, About.of(folder)
    if hub.repo and not dry_run:  # Without a repository, `push` says what to do.
        _check_space(hub)
    push(root, overrides, dry_run=dry_run)
    if dry_run:
        print(f"The Space {hub.repo} would get the page, the report's main findings and adapt's source.")
    else:
        print(_publish_space(hub, about))


def _check_space(hub: Hub) -> None:
    """Refuse a Space that would show more than the recipe allows, or that holds someone else's work."""
    from huggingface_hub import HfApi

    assert hub.repo
    api, what = HfApi(), f"the Space {hub.repo}"
    if not retried(what, partial(api.repo_exists, hub.repo, repo_type="space")):
        return
    info = retried(what, partial(api.space_info, hub.repo))
    names = {file.rfilename for file in info.siblings or ()}
    if _SETTINGS not in names and names - {".gitattributes", "README.md"}:
        raise AdaptError(
            f"The Space {hub.repo} has files that adapt did not write. Rename it, or choose another "
            "`hub.repo`."
        )
    if _is_restricted(hub) and not info.private:
        raise AdaptError(
            f"The Space {hub.repo} is public, and the model is private or gated. Make the Space private on "
            "the Hub, or choose another `hub.repo`."
        )


def _publish_space(hub: Hub, about: About) -> str:
    """Create or update the Space that has the model's name, and return its URL."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    assert hub.repo
    api, what, private = HfApi(), f"the Space {hub.repo}", _is_restricted(hub)
    commit = str(retried(what, partial(api.model_info, hub.repo)).sha)
    files = _space_files(hub.repo, commit, about)
    create = partial(api.create_repo, repo_type="space", space_sdk="gradio", private=private, exist_ok=True)
    retried(what, partial(create, hub.repo))
    info = retried(what, partial(api.space_info, hub.repo))
    stale = {file.rfilename for file in info.siblings or () if file.rfilename.startswith("adapt/")} - {*files}
    operations = [
        *map(CommitOperationDelete, sorted(stale)),
        *(CommitOperationAdd(name, content) for name, content in files.items()),
    ]
    write = partial(api.create_commit, repo_type="space", commit_message="Publish the page with adapt")
    retried(what, partial(write, hub.repo, operations))
    if private:
        log.warning(
            "The model is private or gated, so its Space is private and cannot load it yet. In the Space's "
            "settings, add the secret HF_TOKEN, with a token that can read only this model."
        )
    elif info.private:
        log.warning("The Space was private, and stays so. You can make it public in its settings.")
    return f"{api.endpoint}/spaces/{hub.repo}"


def _is_restricted(hub: Hub) -> bool:
    return bool(hub.private or hub.gated)


def _space_files(repo: str, commit: str, about: About) -> dict[str, bytes]:
    card = {
        "title": repo.partition("/")[2],
        "sdk": "gradio",
        "sdk_version": metadata.version("gradio"),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "app_file": "app.py",
        "models": [repo],
    }
    # The commit is pinned because the findings describe that version of the model.
    settings = {"repo": repo, "commit": commit, "about": asdict(about)}
    requirements = [line for line in metadata.requires("adapt-llm") or () if "extra ==" not in line]
    requirements.append(f"starlette>={metadata.version('starlette')}")  # The Hub installs Gradio itself.
    texts = {
        "README.md": f"---\n{yaml.safe_dump(card)}---\n\nA page for trying `{repo}`, made with adapt. The "
        "folder `adapt/` is a copy of its source, under the Apache License 2.0.\n",
        "app.py": _APP,
        _SETTINGS: json.dumps(settings, indent=2, ensure_ascii=False),
        "requirements.txt": "\n".join(requirements) + "\n",
    }
    # adapt is not on PyPI, so the Space gets a copy of the source that is running here.
    source = {f"adapt/{path.relative_to(_PACKAGE).as_posix()}": path for path in _PACKAGE.rglob("*.py")}
    return {name: text.encode() for name, text in texts.items()} | {
        name: path.read_bytes() for name, path in sorted(source.items())
    }


def run_space(settings_file: Path) -> None:
    """Serve the page inside a Space. It takes no corrections, since a Space's disk is wiped at each start."""
    settings = read_json(settings_file)
    repo = settings["repo"]
    folder = PinnedHub({f"model:{repo}": settings["commit"]}).fetch_model(repo, weights=True)
    page = build_page(ServedModel.load(folder), About(**settings["about"]))
    print(launch(page, host=None, port=None, password=None), flush=True)
    page.block_thread()
