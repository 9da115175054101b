"""A tokenizer's metrics: what a text costs in tokens, what is lost, and how that differs from the base.

Tokens per word is what the literature calls fertility. A word is what white space separates, so for a script
without spaces, bytes per token is the better measure.
"""

import time
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Protocol

from tokenizers import models

from adapt.files import Json, read_json
from adapt.tokenizer.folder import TextTokenizer, is_text, spec_path

# Enough texts to keep the tokenizer's threads busy, without holding the ids of a whole file.
_BATCH_SIZE = 1000
# The growth curve's points, as shares of the new tokens. Most of the gain comes early, so they crowd there.
_CURVE_SHARES = (0, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


class Measurable(Protocol):
    """What `measure` needs: a `TextTokenizer`, or a SentencePiece model wrapped to look like one."""

    @property
    def size(self) -> int: ...
    @property
    def unknown_id(self) -> int | None: ...
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...
    def decode(self, sequences: Sequence[Sequence[int]], /) -> list[str]: ...
    def normalize(self, text: str) -> str: ...
    def bytes_of(self, token_id: int) -> bytes: ...


def measure(tokenizer: Measurable, texts: Sequence[str]) -> Json:
    """Compute one tokenizer's metrics on the texts. A ratio is None where there is nothing to divide by."""
    uses: Counter[int] = Counter()
    round_trips = dict.fromkeys(("exact", "equivalent", "normalized", "lost"), 0)
    seconds = 0.0
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = texts[start : start + _BATCH_SIZE]
        began = time.perf_counter()
        sequences = tokenizer.encode(batch)
        seconds += time.perf_counter() - began
        uses.update(chain.from_iterable(sequences))
        for text, decoded in zip(batch, tokenizer.decode(sequences), strict=True):
            round_trips[_classify_round_trip(tokenizer, text, decoded)] += 1

    tokens = uses.total()
    words = _total_words(texts)
    characters = sum(map(len, texts))
    size = sum(len(text.encode()) for text in texts)
    fragments = sum(count for index, count in uses.items() if not is_text(tokenizer.bytes_of(index)))
    return {
        "vocab_size": tokenizer.size,
        "texts": len(texts),
        "words": words,
        "characters": characters,
        "bytes": size,
        "tokens": tokens,
        "tokens_per_word": ratio(tokens, words),
        "characters_per_token": ratio(characters, tokens),
        "bytes_per_token": ratio(size, tokens),
        "round_trips": round_trips,
        "unknown_tokens": 0 if tokenizer.unknown_id is None else uses[tokenizer.unknown_id],
        "fragment_tokens": fragments,
        "bytes_per_second": ratio(size, seconds),
    }


def _classify_round_trip(tokenizer: Measurable, text: str, decoded: str) -> str:
    if decoded == text:
        return "exact"
    if unicodedata.normalize("NFC", decoded) == unicodedata.normalize("NFC", text):
        return "equivalent"
    # A change that the tokenizer's own normaliser makes is intended, and any other is a loss.
    return "normalized" if decoded == tokenizer.normalize(text) else "lost"


def measure_against_base(
    result: TextTokenizer,
    base: TextTokenizer | None,
    held_out: Sequence[str],
    other: Sequence[str],
    *,
    extends: bool,
) -> Json:
    """Compute the metrics of the step's summary. Unless the result `extends` the base, every token is new."""
    extended = base if extends else None
    new_ids = range(extended.size if extended else 0, result.size)
    used_ids = set(chain.from_iterable(result.encode(held_out)))
    return {
        "vocab_size": result.size,
        "new_tokens": len(new_ids),
        "unreachable": count_unreachable(result, new_ids) if extends else None,
        "unused": sum(index not in used_ids for index in new_ids),
        "base": measure(base, held_out) | {"floor": _floor(base, held_out)} if base else None,
        "result": measure(result, held_out) | {"floor": _floor(result, held_out)},
        "drift": _drift(extended, result, other) if extended else None,
    }


def count_unreachable(tokenizer: TextTokenizer, ids: range) -> int:
    """Count the tokens among `ids` that do not form from their own bytes."""
    model = tokenizer.backend.model
    if not isinstance(model, models.BPE):
        return 0

    def encoded(index: int) -> list[int]:
        token = tokenizer.backend.id_to_token(index) or ""
        if index in tokenizer.added:
            return tokenizer.backend.encode(token, add_special_tokens=False).ids
        return [piece.id for piece in model.tokenize(token)]

    # `ignore_merges` looks a whole word up first, which would hide a token that never forms inside one.
    previous = model.ignore_merges
    model.ignore_merges = False
    unreachable = sum(encoded(index) != [index] for index in ids)
    model.ignore_merges = previous
    return unreachable


def _floor(tokenizer: TextTokenizer, texts: Sequence[str]) -> float | None:
    """Compute the tokens per word if each of the pre-tokenizer's pieces were one token."""
    if not (tokenizer.spelling.byte_level and tokenizer.backend.pre_tokenizer):
        return None
    # The pieces are those of a real encoding, since the normaliser and added tokens come first.
    encodings = (tokenizer.backend.encode(text, add_special_tokens=False) for text in texts)
    return ratio(sum(len(set(encoding.word_ids)) for encoding in encodings), _total_words(texts))


def _drift(base: TextTokenizer, result: TextTokenizer, texts: Sequence[str]) -> Json:
    """Count the lines whose ids change. Documents are too coarse, since one word would change a long text."""
    lines = [line for text in texts for line in text.split("\n") if line]
    before, after = base.encode(lines), result.encode(lines)
    return {
        "lines": len(lines),
        "changed": count_changed(before, after),
        "base_tokens": sum(map(len, before)),
        "tokens": sum(map(len, after)),
    }


def growth_curve(folder: Path, summary: Json, texts: Sequence[str]) -> list[tuple[int, float]]:
    """Return (vocabulary size, tokens per word) for the tokenizer as if it had stopped growing earlier."""
    new_tokens = summary["new_tokens"]
    words = _total_words(texts)
    if not (new_tokens and words):
        return []
    spec = read_json(spec_path(folder))
    curve = {}
    for share in _CURVE_SHARES:
        # Ids follow the order of learning, so dropping the highest needs no new training.
        size = summary["vocab_size"] - round(new_tokens * (1 - share))
        smaller = TextTokenizer.from_spec(_truncated(spec, size))
        curve[smaller.backend.get_vocab_size()] = sum(map(len, smaller.encode(texts))) / words
    return sorted(curve.items())


def _truncated(spec: Json, size: int) -> Json:
    special = {token["content"] for token in spec["added_tokens"] if token["special"]}

    def stays(token: str, index: int) -> bool:
        # Characters, bytes and special tokens always stay: without them, text would be dropped.
        return index < size or len(token) == 1 or token.startswith("<0x") or token in special

    model = dict(spec["model"])
    if model["type"] == "Unigram":
        model["vocab"] = [entry for index, entry in enumerate(model["vocab"]) if stays(entry[0], index)]
    else:
        vocab = {token: index for token, index in model["vocab"].items() if stays(token, index)}
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["merges"] = [
            [left, right] for left, right in pairs if {left, right, left + right} <= vocab.keys()
        ]
        model["vocab"] = vocab
    added = [token for token in spec["added_tokens"] if token["special"] or token["id"] < size]
    return spec | {"model": model, "added_tokens": added}


def count_changed(before: Sequence[list[int]], after: Sequence[list[int]]) -> int:
    return sum(old != new for old, new in zip(before, after, strict=True))


def ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def _total_words(texts: Sequence[str]) -> int:
    return sum(len(text.split()) for text in texts)
