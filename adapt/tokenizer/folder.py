"""A tokenizer's folder: loading it as a `TextTokenizer`, saving it and copying it.

Loading needs only the `tokenizers` library, because transformers' `AutoTokenizer` would import torch.
Throughout the package, a "spec" is the parsed content of `tokenizer.json`.
"""

import itertools
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, models

from adapt.errors import AdaptError
from adapt.files import Json, read_json, write_json, write_text

SPEC = "tokenizer.json"
CONFIG = "tokenizer_config.json"
SENTENCEPIECE = "tokenizer.model"
_CHAT_TEMPLATES = ("chat_template.*", "additional_chat_templates/*")
_FILES = (SPEC, CONFIG, SENTENCEPIECE, "special_tokens_map.json", *_CHAT_TEMPLATES)
_TEXTS_AT_ONCE = 10_000

ROLES = ("bos", "eos", "pad", "unk")
_ADDED_TOKEN_KEYS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
# These keys of a base's config describe its own files or class, and would be wrong for the saved files.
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

# SentencePiece's conventions: a mark for the space, and a token for each byte to fall back on.
METASPACE = "▁"
BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]

# GPT-2's byte-level alphabet: a printable byte stands for itself, and the others move up to U+0100.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_ALPHABET = {byte: 0x100 + index for index, byte in enumerate(_UNPRINTABLE)}
_FROM_ALPHABET = {letter: byte for byte, letter in _TO_ALPHABET.items()}
BYTE_ALPHABET = frozenset(chr(_TO_ALPHABET.get(byte, byte)) for byte in range(256))


@dataclass(frozen=True)
class TextTokenizer:
    """A tokenizer for plain text. It adds no special token, and encodes the name of one as ordinary text."""

    backend: Tokenizer
    roles: dict[str, int] = field(default_factory=dict)
    """The ids of whichever of `bos`, `eos`, `pad` and `unk` it has."""

    def __post_init__(self) -> None:
        self.backend.no_padding()
        self.backend.no_truncation()
        # Otherwise a "</s>" inside a document would end it.
        self.backend.encode_special_tokens = True

    @classmethod
    def from_spec(cls, spec: Json) -> "TextTokenizer":
        return cls(Tokenizer.from_str(json.dumps(spec, ensure_ascii=False)))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [each.ids for each in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def encode_words(self, texts: Iterable[str]) -> Iterator[list[int]]:
        """Yield each text's ids as they are after a space. It works in batches to limit memory."""
        spaced = (f" {text}" for text in texts)
        while batch := list(itertools.islice(spaced, _TEXTS_AT_ONCE)):
            yield from self.encode(batch)

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return self.backend.decode_batch(sequences, skip_special_tokens=False)

    def normalize(self, text: str) -> str:
        """Return the text as the tokenizer's normaliser leaves it."""
        normalizer, decoder = self.backend.normalizer, self.backend.decoder
        if normalizer is None:
            return text
        text = normalizer.normalize_str(text)
        # SentencePiece-style normalisers also mark spaces, which the decoder undoes.
        return text if self.spelling.byte_level or decoder is None else decoder.decode([text])

    def bytes_of(self, token_id: int) -> bytes:
        """Return the UTF-8 bytes that a token stands for, which may be only part of a character."""
        if token_id in self.added:
            # An added token is stored as text, even in a byte-level vocabulary.
            return self.added[token_id].content.replace(self.spelling.space, " ").encode()
        return self.spelling.bytes_of(self.backend.id_to_token(token_id) or "")

    @cached_property
    def spelling(self) -> "Spelling":
        return Spelling.of(self.backend)

    @cached_property
    def added(self) -> dict[int, AddedToken]:
        """The tokens that are matched in the text before the pre-tokenizer runs, special ones included."""
        return self.backend.get_added_tokens_decoder()

    @cached_property
    def ids(self) -> dict[str, int]:
        return self.backend.get_vocab()

    @cached_property
    def size(self) -> int:
        """The highest id plus one, which exceeds the number of tokens where the ids have gaps."""
        return max(self.ids.values()) + 1

    @cached_property
    def unknown_id(self) -> int | None:
        model = self.backend.model
        if isinstance(model, models.Unigram):
            return json.loads(model.__getstate__())["unk_id"]
        return self.backend.token_to_id(model.unk_token) if model.unk_token else None

    @property
    def special_ids(self) -> dict[str, int]:
        """The ids of BOS, EOS and padding, under their names in a model's config."""
        return {f"{role}_token_id": index for role, index in self.roles.items() if role != "unk"}

    @property
    def start_id(self) -> int:
        """The token that precedes every document: BOS, or EOS where there is none."""
        bos = self.roles.get("bos")
        return self.end_id if bos is None else bos

    @property
    def missing_start(self) -> str:
        """The start token's name if plain encoding leaves it out, as SmolLM2's and Qwen's does."""
        is_added = self.backend.encode("a").ids[0] == self.start_id
        return "" if is_added else self.backend.decode([self.start_id], skip_special_tokens=False)

    @property
    def end_id(self) -> int:
        if "eos" not in self.roles:
            raise AdaptError(
                "The tokenizer has no token to end a document with. Name `eos_token` in the base's "
                "tokenizer_config.json or, for a new tokenizer, add `eos` to `tokenizer.special_tokens`."
            )
        return self.roles["eos"]


@dataclass(frozen=True)
class Spelling:
    """How a vocabulary writes bytes: " é" is `ĠÃ©` if it is byte-level, and `▁é` in SentencePiece's style."""

    byte_level: bool
    """Each byte is one letter of a token. Otherwise tokens are text, and `<0xE0>` is a lone byte."""
    space: str = " "
    """What stands for a space, where tokens are text."""

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Spelling":
        # The components nest to any depth, so their JSON is searched as text.
        parts = (tokenizer.pre_tokenizer, tokenizer.decoder)
        layout = "".join(part.__getstate__().decode() for part in parts if part is not None)
        return cls(byte_level='"ByteLevel"' in layout, space=METASPACE if METASPACE in layout else " ")

    def bytes_of(self, token: str) -> bytes:
        if self.byte_level and BYTE_ALPHABET.issuperset(token):
            return token.translate(_FROM_ALPHABET).encode("latin-1")
        if BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(token[3:5])
        return token.replace(self.space, " ").encode()

    def token_of(self, data: bytes) -> str:
        """Spell these bytes as one token. Where tokens are text, the bytes must be whole characters."""
        if self.byte_level:
            return data.decode("latin-1").translate(_TO_ALPHABET)
        return data.decode().replace(" ", self.space)


def is_text(data: bytes) -> bool:
    """Tell whether these bytes are whole UTF-8 characters."""
    return data.decode(errors="ignore").encode() == data


# Loading


def load(folder: Path) -> TextTokenizer:
    """Load the tokenizer of a folder that holds a `tokenizer.json`."""
    backend = read_backend(spec_path(folder))
    config = read_config(folder)

    # Some repositories, Qwen's among them, declare their last special tokens in the config alone.
    declared = {int(index): token for index, token in config.get("added_tokens_decoder", {}).items()}
    for index in sorted(declared.keys() - backend.get_added_tokens_decoder().keys()):
        options = {key: value for key, value in declared[index].items() if key in _ADDED_TOKEN_KEYS}
        backend.add_tokens([AddedToken(**options)])

    return TextTokenizer(backend, _find_roles(backend, config, read_object(folder / "config.json")))


def _find_roles(backend: Tokenizer, config: Json, model_config: Json) -> dict[str, int]:
    roles = {}
    for role in ROLES:
        if f"{role}_token" in config:
            token = config[f"{role}_token"]
            index = backend.token_to_id(token) if token else None
        else:
            # GPT-2's repository leaves its tokens to the tokenizer's class, but the model has their ids.
            index = model_config.get(f"{role}_token_id")
        if isinstance(index, int) and index >= 0 and backend.id_to_token(index) is not None:
            roles[role] = index
    return roles


def spec_path(folder: Path) -> Path:
    if not (folder / SPEC).is_file():
        raise AdaptError(
            f"{folder} holds no {SPEC}. If the tokenizer is there in an older format, "
            "convert it with AutoTokenizer.from_pretrained(OLD).save_pretrained(NEW)."
        )
    return folder / SPEC


def read_backend(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises a plain Exception.
        raise AdaptError(f"{path} is not a tokenizer ({error}). Download or save it again.") from error


def read_config(folder: Path) -> Json:
    """Read `tokenizer_config.json`, with what older releases of transformers kept in a file of its own."""
    config = read_object(folder / "special_tokens_map.json") | read_object(folder / CONFIG)
    # A special token is given either as its text, or as an object that has the text under `content`.
    return {
        key: value["content"] if key.endswith("_token") and isinstance(value, dict) else value
        for key, value in config.items()
    }


def read_object(path: Path) -> Json:
    """Read a JSON object. A missing file counts as an empty one."""
    try:
        return dict(read_json(path)) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise AdaptError(f"{path} is not a JSON object ({error}). Download or save it again.") from error


# Saving


@dataclass(frozen=True)
class TrainedTokenizer:
    """What each method returns: a tokenizer that has not been saved yet."""

    spec: Json
    choices: Json = field(default_factory=dict)
    """What the method chose, for the step's summary."""
    warnings: list[str] = field(default_factory=list)
    sentencepiece: bytes | None = None
    """The same tokenizer as a SentencePiece `.model` file, if the method makes one."""


def save(folder: Path, spec: Json, config: Json) -> None:
    """Write a tokenizer that transformers 4 and 5 both load as it is written."""
    config = {key: value for key, value in config.items() if key not in _STALE_KEYS}
    # transformers 5 renamed this list, and still reads it under the name that 4 knows.
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    config |= {
        "added_tokens_decoder": {
            token["id"]: {key: value for key, value in token.items() if key != "id"}
            for token in spec["added_tokens"]
        },
        # The clean-up drops spaces before punctuation, so text would not come back exactly.
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        # A model's own class, such as GPT2Tokenizer, would rebuild the pre-tokenizer from its code.
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    write_json(folder / CONFIG, config)

    spec = spec | {"truncation": None, "padding": None, "model": _with_merges_as_text(spec["model"])}
    write_text(folder / SPEC, json.dumps(spec, ensure_ascii=False, separators=(",", ":")))


def _with_merges_as_text(model: Json) -> Json:
    """Write merges as "left right" if that older form can hold them all: it loads 15% faster than pairs."""
    merges = [f"{left} {right}" for left, right in model.get("merges", ())]
    writable = all(merge.count(" ") == 1 and not merge.startswith("#version") for merge in merges)
    return model | {"merges": merges} if merges and writable else model


def copy_files(source: Path, destination: Path) -> None:
    """Copy a tokenizer's files, and nothing else in its folder."""
    _copy(_FILES, source, destination)


def copy_chat_templates(source: Path, destination: Path) -> None:
    _copy(_CHAT_TEMPLATES, source, destination)


def _copy(patterns: tuple[str, ...], source: Path, destination: Path) -> None:
    for pattern in patterns:
        for path in source.glob(pattern):
            copy = destination / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
