"""A tokenizer's files. A "spec" is the content of `tokenizer.json`."""

import json
import shutil
from pathlib import Path

from adapt.errors import AdaptError
from adapt.files import Json, read_json, write_json, write_text

SPEC = "tokenizer.json"
CONFIG = "tokenizer_config.json"
SENTENCEPIECE = "tokenizer.model"
ROLES = ("bos", "eos", "pad", "unk")

_CHAT_TEMPLATES = ("chat_template.*", "additional_chat_templates/*")
_FILES = (SPEC, CONFIG, SENTENCEPIECE, "special_tokens_map.json", *_CHAT_TEMPLATES)
# These describe the base's files or class, not what is saved here.
_STALE_KEYS = {
    "auto_map",
    "backend",
    "fix_mistral_regex",
    "is_local",
    "local_files_only",
    "merges_file",
    "name_or_path",
    "special_tokens_map_file",
    "tokenizer_file",
    "vocab_file",
    "vocab_size",
}


def spec_path(folder: Path) -> Path:
    if not (folder / SPEC).is_file():
        raise AdaptError(
            f"{folder} holds no {SPEC}. If the tokenizer is there in an older format, "
            "AutoTokenizer.from_pretrained(OLD).save_pretrained(NEW) converts it."
        )
    return folder / SPEC


def read_object(path: Path) -> Json:
    """The keys of a JSON file, or none if there is no such file."""
    try:
        return dict(read_json(path)) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise AdaptError(f"{path} is not a JSON object ({error}). Download or save it again.") from error


def read_config(folder: Path) -> Json:
    """`tokenizer_config.json`, with what older releases of transformers kept in a file of its own."""
    config = read_object(folder / "special_tokens_map.json") | read_object(folder / CONFIG)
    return {
        key: value["content"] if key.endswith("_token") and isinstance(value, dict) else value
        for key, value in config.items()
    }


def save(folder: Path, spec: Json, config: Json) -> None:
    """Write a tokenizer that transformers 4 and 5 both load as it is written."""
    config = {key: value for key, value in config.items() if key not in _STALE_KEYS}
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    config |= {
        "added_tokens_decoder": {
            token["id"]: {key: value for key, value in token.items() if key != "id"}
            for token in spec["added_tokens"]
        },
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        # A model's own class, such as GPT2Tokenizer, would rebuild the splitting from its code.
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    write_json(folder / CONFIG, config)
    spec = spec | {"truncation": None, "padding": None, "model": _with_merges_as_text(spec["model"])}
    write_text(folder / SPEC, json.dumps(spec, ensure_ascii=False, separators=(",", ":")))


def _with_merges_as_text(model: Json) -> Json:
    """Merges load 15% faster as "left right" than as pairs, but that older form cannot write every token."""
    merges = [f"{left} {right}" for left, right in model.get("merges", ())]
    writable = all(merge.count(" ") == 1 and not merge.startswith("#version") for merge in merges)
    return model | {"merges": merges} if merges and writable else model


def copy_files(source: Path, destination: Path) -> None:
    _copy(_FILES, source, destination)


def copy_chat_templates(source: Path, destination: Path) -> None:
    _copy(_CHAT_TEMPLATES, source, destination)


def _copy(patterns: tuple[str, ...], source: Path, destination: Path) -> None:
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        copy = destination / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
