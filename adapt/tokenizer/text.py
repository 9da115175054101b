"""A tokenizer for plain text, read from `tokenizer.json` as it is, without transformers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, models

from adapt.errors import AdaptError
from adapt.files import Json
from adapt.tokenizer.folder import ROLES, read_config, read_object, spec_path
from adapt.tokenizer.spelling import Spelling

_ADDED_TOKEN_KEYS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class TextTokenizer:
    """Adds no special token, and takes the name of one in the text for ordinary text."""

    backend: Tokenizer
    roles: dict[str, int] = field(default_factory=dict)
    """The ids of whichever of `bos`, `eos`, `pad` and `unk` it has."""

    def __post_init__(self) -> None:
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True

    @classmethod
    def from_spec(cls, spec: Json) -> "TextTokenizer":
        return cls(Tokenizer.from_str(json.dumps(spec, ensure_ascii=False)))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [each.ids for each in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return self.backend.decode_batch(rows, skip_special_tokens=False)

    def normalize(self, text: str) -> str:
        """The text as the declared normaliser leaves it."""
        normalizer, decoder = self.backend.normalizer, self.backend.decoder
        if normalizer is None:
            return text
        text = normalizer.normalize_str(text)
        # SentencePiece-style normalisers also mark spaces, which the decoder takes back.
        return text if self.spelling.byte_level or decoder is None else decoder.decode([text])

    def bytes_of(self, token_id: int) -> bytes:
        if token_id in self.added:
            return self.added[token_id].content.replace(self.spelling.space, " ").encode()
        return self.spelling.bytes_of(self.backend.id_to_token(token_id) or "")

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling.of(self.backend)

    @cached_property
    def added(self) -> dict[int, AddedToken]:
        """The tokens that are matched in the text before it is split, special ones included."""
        return self.backend.get_added_tokens_decoder()

    @cached_property
    def ids(self) -> dict[str, int]:
        return self.backend.get_vocab()

    @cached_property
    def size(self) -> int:
        """The highest id, plus one."""
        return max(self.ids.values()) + 1

    @cached_property
    def unknown_id(self) -> int | None:
        model = self.backend.model
        if isinstance(model, models.Unigram):
            return json.loads(model.__getstate__())["unk_id"]
        return self.backend.token_to_id(model.unk_token) if model.unk_token else None

    @property
    def special_ids(self) -> dict[str, int]:
        """As a model's config names them."""
        return {f"{role}_token_id": index for role, index in self.roles.items() if role != "unk"}

    @property
    def start_id(self) -> int:
        """What precedes every document: BOS, or EOS where there is none."""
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


def read_backend(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise AdaptError(f"{path} is not a tokenizer ({error}). Download or save it again.") from error


def load(folder: Path) -> TextTokenizer:
    backend, config = read_backend(spec_path(folder)), read_config(folder)
    _add_declared_tokens(backend, config)
    return TextTokenizer(backend, _roles(backend, config, read_object(folder / "config.json")))


def _add_declared_tokens(backend: Tokenizer, config: Json) -> None:
    """Some repositories, Qwen's among them, declare their last special tokens in the config alone."""
    declared = {int(index): token for index, token in config.get("added_tokens_decoder", {}).items()}
    for index in sorted(declared.keys() - backend.get_added_tokens_decoder().keys()):
        options = {key: value for key, value in declared[index].items() if key in _ADDED_TOKEN_KEYS}
        backend.add_tokens([AddedToken(**options)])


def _roles(backend: Tokenizer, config: Json, model_config: Json) -> dict[str, int]:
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
