"""What a tokenizer costs on a text, and what it loses."""

import time
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Protocol

from adapt.files import Json
from adapt.tokenizer.spelling import is_text

_BATCH = 1000


class Measurable(Protocol):
    @property
    def size(self) -> int: ...
    @property
    def unknown_id(self) -> int | None: ...
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...
    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]: ...
    def normalize(self, text: str) -> str: ...
    def bytes_of(self, token_id: int) -> bytes: ...


def measure(tokenizer: Measurable, texts: Sequence[str]) -> Json:
    """Words are what white space separates. A ratio is None where there is nothing to divide by."""
    uses: Counter[int] = Counter()
    round_trips = dict.fromkeys(("exact", "equivalent", "normalized", "lost"), 0)
    seconds = 0.0
    for start in range(0, len(texts), _BATCH):
        batch = texts[start : start + _BATCH]
        began = time.perf_counter()
        rows = tokenizer.encode(batch)
        seconds += time.perf_counter() - began
        uses.update(chain.from_iterable(rows))
        for text, decoded in zip(batch, tokenizer.decode(rows), strict=True):
            round_trips[_round_trip(tokenizer, text, decoded)] += 1
    tokens, words, characters = uses.total(), total_words(texts), sum(map(len, texts))
    size = sum(len(text.encode()) for text in texts)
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
        "unknown_tokens": sum(count for index, count in uses.items() if index == tokenizer.unknown_id),
        "fragment_tokens": sum(
            count for index, count in uses.items() if not is_text(tokenizer.bytes_of(index))
        ),
        "bytes_per_second": ratio(size, seconds),
    }


def _round_trip(tokenizer: Measurable, text: str, decoded: str) -> str:
    if decoded == text:
        return "exact"
    if unicodedata.normalize("NFC", decoded) == unicodedata.normalize("NFC", text):
        return "equivalent"
    return "normalized" if decoded == tokenizer.normalize(text) else "lost"


def total_words(texts: Sequence[str]) -> int:
    return sum(len(text.split()) for text in texts)


def count_changed(before: Sequence[list[int]], after: Sequence[list[int]]) -> int:
    return sum(old != new for old, new in zip(before, after, strict=True))


def ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None
