"""The base's tokenizer: reading it, growing its vocabulary, and spelling new tokens in its old ones."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer, models

from adapt.errors import AdaptError
from adapt.files import Json
from adapt.tokenizer.folder import BYTE_TOKENS, TextTokenizer, is_text, load, read_config, read_object, save
from adapt.tokenizer.verify import Autoload, beside_config_of

Merge = tuple[str, str]

# Under `surrogateescape`, Python decodes a byte that is part of no character to U+DC80 to U+DCFF.
_TEXT_OR_STRAY_BYTE = re.compile("[^\udc80-\udcff]+|.")


@dataclass(frozen=True)
class Base:
    """The base's tokenizer as its users get it from `AutoTokenizer`."""

    folder: Path
    tokenizer: TextTokenizer
    spec: Json
    config: Json
    rebuilt_for: str | None
    """The model type, if transformers imposes that type's own pre-tokenizer whatever the files say."""


def read_base(folder: Path, autoload: Autoload) -> Base:
    tokenizer = load(folder)
    spec = json.loads(tokenizer.backend.to_str())
    if "merges" in spec["model"]:
        # Tuples of text are hashable, and the garbage collector skips them.
        spec["model"]["merges"] = list(map(tuple, spec["model"]["merges"]))

    # The result is saved without the base's class, so its config must name every special token.
    config = read_config(folder)
    for role, index in tokenizer.roles.items():
        config[f"{role}_token"] = tokenizer.backend.id_to_token(index)

    imposed = _imposed_spec(folder, config, autoload)
    if imposed is None:
        return Base(folder, tokenizer, spec, config, rebuilt_for=None)

    # Every user of such a model gets the parts that transformers imposes, so the extension builds on them.
    spec |= {part: imposed[part] for part in ("normalizer", "pre_tokenizer", "decoder")}
    if "ignore_merges" in imposed["model"]:
        spec["model"]["ignore_merges"] = imposed["model"]["ignore_merges"]
    model_type = read_object(folder / "config.json").get("model_type", "custom")
    return Base(folder, TextTokenizer.from_spec(spec), spec, config, rebuilt_for=model_type)


def _imposed_spec(base: Path, config: Json, autoload: Autoload) -> Json | None:
    """Find what transformers builds for the base's model type, or None if it follows `tokenizer.json`.

    A list of such types would go out of date, so transformers is given a tokenizer of one token to load.
    """
    if not read_object(base / "config.json"):
        return None
    with beside_config_of(base) as folder:
        minimal = json.loads(Tokenizer(models.BPE({"a": 0}, [])).to_str())
        save(folder, minimal, {key: config[key] for key in ("add_prefix_space", "legacy") if key in config})
        return autoload(folder, [])["rebuilt"]


def unsupported_kind(tokenizer: TextTokenizer) -> str | None:
    """Describe the tokenizer for an error message, or return None if it can be extended and pruned."""
    model = tokenizer.backend.model
    if not isinstance(model, models.BPE):
        return f"a {type(model).__name__} tokenizer"
    if model.continuing_subword_prefix or model.end_of_word_suffix:
        return "a BPE tokenizer that marks the ends of words"
    if not (tokenizer.spelling.byte_level or model.byte_fallback):
        return "a BPE tokenizer without byte fallback"
    return None


def require_extensible(tokenizer: TextTokenizer) -> None:
    if kind := unsupported_kind(tokenizer):
        raise AdaptError(
            f"The base has {kind}, and only byte-level BPE and BPE with byte fallback can be extended. Set "
            "`tokenizer.method` to bpe or unigram to train a new tokenizer. To use this one unchanged, set "
            "`tokenizer.method: keep`."
        )


class Vocabulary:
    """The base's BPE vocabulary and merges, to which more are added. Every old token keeps its id."""

    def __init__(self, base: Base) -> None:
        self._spec = base.spec
        self.spelling = base.tokenizer.spelling
        # Added tokens that are missing from the model's entries would be renumbered on loading.
        added = {token["content"]: token["id"] for token in base.spec["added_tokens"]}
        self.ids: dict[str, int] = base.spec["model"]["vocab"] | added
        self.base_size = max(self.ids.values()) + 1
        self.new: list[str] = []
        self._first_merges: list[Merge] = []
        self._last_merges: list[Merge] = []

    def __contains__(self, token: str) -> bool:
        return token in self.ids

    def add(self, token: str) -> None:
        if token not in self.ids:
            self.ids[token] = self.base_size + len(self.new)
            self.new.append(token)

    def merge_first(self, left: str, right: str) -> None:
        """Add a merge that applies before any of the base's, and the token that it makes."""
        self.add(left + right)
        self._first_merges.append((left, right))

    def merge_last(self, left: str, right: str) -> None:
        """Add a merge that applies after all the others, and the token that it makes."""
        self.add(left + right)
        self._last_merges.append((left, right))

    def merges_for(self, token: str) -> list[Merge]:
        """List every pair of entries that spells `token`."""
        pairs = ((token[:cut], token[cut:]) for cut in range(1, len(token)))
        return [(left, right) for left, right in pairs if left in self.ids and right in self.ids]

    def tokens(self) -> list[str]:
        """List the entries by id, with an empty string for an id that has none."""
        by_id = {index: token for token, index in self.ids.items()}
        return [by_id.get(index, "") for index in range(self.base_size + len(self.new))]

    def spec(self) -> Json:
        # A merge that is listed twice keeps its earlier rank.
        merges = dict.fromkeys([*self._first_merges, *self._spec["model"]["merges"], *self._last_merges])
        return self._spec | {"model": self._spec["model"] | {"vocab": dict(self.ids), "merges": list(merges)}}


def base_pieces(base: Path, result: Path) -> list[list[int]]:
    """For each id of the result, list the base's ids that spell it. New embeddings start from these.

    A token that the base also has gets one id, and a special token that the base lacks gets none.
    """
    old, new = load(base), load(result)
    same_spelling = old.spelling == new.spelling

    old_roles = dict(old.roles)
    if "eos" in old_roles:
        # A base without BOS starts its documents with EOS.
        old_roles.setdefault("bos", old_roles["eos"])
    by_role = {index: old_roles[role] for role, index in new.roles.items() if role in old_roles}

    def pieces(index: int) -> list[int]:
        token = new.backend.id_to_token(index)
        if token is None:
            return []
        special = index in new.added and new.added[index].special
        if old.ids.get(token) == index and (special or same_spelling):
            return [index]
        if index in by_role:
            return [by_role[index]]
        if special:
            return [old.ids[token]] if token in old.ids else []
        encode = _encode_byte_level if old.spelling.byte_level else _encode_with_byte_fallback
        return encode(old, new.bytes_of(index))

    return [pieces(index) for index in range(new.size)]


def _encode_byte_level(base: TextTokenizer, data: bytes) -> list[int]:
    token = base.spelling.token_of(data)
    if token in base.ids and base.ids[token] not in base.added:
        return [base.ids[token]]
    if is_text(data):
        # Text goes through the pre-tokenizer too, so that the pieces are those that the model has seen.
        return base.backend.encode(data.decode(), add_special_tokens=False).ids
    return [piece.id for piece in base.backend.model.tokenize(token)]


def _encode_with_byte_fallback(base: TextTokenizer, data: bytes) -> list[int]:
    pieces: list[int | None] = []
    for part in _TEXT_OR_STRAY_BYTE.findall(data.decode(errors="surrogateescape")):
        raw = part.encode(errors="surrogateescape")
        if not is_text(raw):
            pieces.append(base.ids.get(BYTE_TOKENS[raw[0]]))
            continue
        token = base.spelling.token_of(raw)
        if token in base.ids and base.ids[token] not in base.added:
            pieces.append(base.ids[token])
        else:
            # The whole tokenizer would put a space before a piece from inside a word. Its model does not.
            pieces += [piece.id for piece in base.backend.model.tokenize(token)]
    return [piece for piece in pieces if piece is not None and piece != base.unknown_id]
