"""Models by name: a folder as it is, or a Hub repository at a pinned commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adapt.console import BAR_DELAY
from adapt.errors import AdaptError
from adapt.files import file_digest
from adapt.recipe.values import locate

_TOKENIZER_FILES = (
    "config.json",
    "tokenizer*.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "additional_chat_templates/*",
)
_WEIGHT_FILES = ("generation_config.json", "model*.safetensors", "model.safetensors.index.json")
NOTICE_FILES = ("LICEN[CS]E*", "NOTICE*", "USE_POLICY*")
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn the Hub client's errors about `what` into a cause and a remedy."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise AdaptError(f"{what} is gated. Accept its terms on its Hub page, then {_LOG_IN}.") from error
    except errors.RepositoryNotFoundError as error:
        raise AdaptError(
            f"{what} was not found on the Hub. Check the name or path; if it is private, {_LOG_IN}."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise AdaptError(f"{what} has no such revision on the Hub. Check the branch or commit.") from error
    except errors.HFValidationError as error:
        raise AdaptError(f"{what} is neither a folder nor a Hub id such as owner/name.") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = f"Check your access, and {_LOG_IN}" if status in (401, 403) else "Try again later"
        reason = error.server_message or error.response.reason_phrase
        raise AdaptError(f"The Hub refused {what} ({status}: {reason}). {remedy}.") from error
    except (errors.HTTPError, errors.LocalEntryNotFoundError, ConnectionError) as error:
        raise AdaptError(
            f"Cannot reach the Hub for {what} ({type(error).__name__}). Check the network and HF_HUB_OFFLINE."
        ) from error


def fetch_model(name: str, *, weights: bool, pins: dict[str, str] | None = None) -> Path:
    """The folder that holds a model's tokenizer and config and, if asked, its weights.

    A Hub model is taken at its commit in `pins`, which is recorded there on first use.
    """
    folder = locate(name) if name.startswith("~") else Path(name)
    if folder.is_file() or (not folder.exists() and (folder.is_absolute() or name.startswith("."))):
        raise AdaptError(f"There is no folder at {name}. Give a model's folder or its Hub id.")
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        pins = {} if pins is None else pins
        patterns = ["README.md", *_TOKENIZER_FILES, *NOTICE_FILES, *(_WEIGHT_FILES if weights else ())]
        commit = pins.get(f"model:{name}")
        with explained(f"The model {name}"):
            folder = Path(
                snapshot_download(name, revision=commit, allow_patterns=patterns, tqdm_class=_patient_bar())
            )
        pins[f"model:{name}"] = folder.name
    if weights and not ((folder / "config.json").is_file() and any(folder.glob("model*.safetensors"))):
        raise AdaptError(
            f"{name} holds no model: config.json and model.safetensors are needed. "
            "A tokenizer alone serves a run with `--until tokenizer` or `training.stages=[]`."
        )
    return folder


def _patient_bar() -> type:
    """The client's progress bar, kept away until a fetch has taken longer than one from the cache does."""
    from huggingface_hub.utils import tqdm

    class PatientBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": BAR_DELAY})

        def refresh(self, *arguments: Any, **options: Any) -> None:
            # The client also redraws by itself, which `delay` does not hold back.
            if self.format_dict["elapsed"] >= BAR_DELAY:
                super().refresh(*arguments, **options)

    return PatientBar


def identify_model(name: str, pins: dict[str, str], *, weights: bool) -> str | dict[str, str]:
    """What changes when a fetched model does: its commit, or the digests of its files."""
    if commit := pins.get(f"model:{name}"):
        return commit
    patterns = _WEIGHT_FILES if weights else _TOKENIZER_FILES
    return {path.name: file_digest(path) for pattern in patterns for path in sorted(Path(name).glob(pattern))}
