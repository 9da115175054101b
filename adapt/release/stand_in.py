"""The built-in pre-tokenizer of llama.cpp that stands in for `tokenizer.splitter: script`.

llama.cpp cannot load a regex from a file, and none of its own splits text as `script` does. But a split
matters only where a merge would cross it, so a pre-tokenizer that keeps words together gives the same tokens
nearly everywhere. `changed_share` counts the tokens that differ.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Self

from adapt.files import Json
from adapt.tokenizer import TextTokenizer, llama_cpp_pre_tokenizers, numbers_only_pre_tokenizer

# The share of tokens that may differ. Prose has up to 1.3%, and a pre-tokenizer that splits words far more.
MAX_CHANGED = 0.05
_JOINED_DIGIT = re.compile(".[0-9]|[0-9].")


@dataclass(frozen=True)
class StandIn:
    name: str
    spec: Json
    """The tokenizer as llama.cpp will run it."""

    @classmethod
    def of(cls, tokenizer: TextTokenizer, base: str) -> Self:
        """Choose the stand-in. `base` is llama.cpp's name for the base's pre-tokenizer."""
        spec = json.loads(tokenizer.backend.to_str())
        ordinary = (token for token, index in tokenizer.ids.items() if index not in tokenizer.added)
        # A base like SmolLM2 never merges a word with punctuation or a digit, so it needs few splits.
        if base in ("gpt-2", "smollm") and not any(map(_JOINED_DIGIT.search, ordinary)):
            chosen, spec = numbers_only_pre_tokenizer(), _with_gpt2_whitespace(tokenizer, spec)
        else:
            chosen = next(each for each in llama_cpp_pre_tokenizers() if each.name == "deepseek-v3")
        return cls(chosen.name, chosen.applied_to(spec))


def changed_share(tokenizer: TextTokenizer, ours: Sequence[int], theirs: Sequence[int]) -> float:
    """Return the share of the tokens in `ours` that `theirs` does not have at the same place in the text."""
    length = cache(lambda token: len(tokenizer.bytes_of(token)))
    placed = [set(zip(ids, accumulate(map(length, ids)), strict=True)) for ids in (ours, theirs)]
    return len(placed[0] - placed[1]) / max(1, len(ours))


def _with_gpt2_whitespace(tokenizer: TextTokenizer, spec: Json) -> Json:
    """Make the merges do what GPT-2's regex does, which splits off the last whitespace before a word.

    Whitespace merges last, so that a word gets the last space of an indentation. Two line breaks never merge,
    since they stay apart between paragraphs. With that merge, SmolLM2 needs 2% more bits for English prose.
    """

    def merged_bytes(pair: Sequence[str]) -> bytes:
        return tokenizer.spelling.bytes_of("".join(pair))

    merges = [pair for pair in spec["model"]["merges"] if merged_bytes(pair) != b"\n\n"]
    merges.sort(key=lambda pair: merged_bytes(pair).isspace())
    return spec | {"model": spec["model"] | {"merges": merges}}
