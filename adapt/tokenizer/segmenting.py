"""The corpus's distinct words as a tokenizer segments them, in the arrays that merges are learnt from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from tokenizers import Tokenizer, models

from adapt.files import Json
from adapt.tokenizer.merges import GAP, Ints
from adapt.tokenizer.text import TextTokenizer

_WORDS_PER_TEXT = 200
_CHARACTERS_PER_BATCH = 500_000


def segment(spec: Json, words: Mapping[str, int]) -> tuple[Ints, Ints]:
    """The ids of each distinct word, with a GAP at every cut, and beside each id the word's count."""
    tokenizer = _tokenizer(spec)
    symbols, weights = [np.array([GAP], np.int32)], [np.zeros(1, np.int32)]
    for batch in _batches(words):
        encodings = tokenizer.encode_batch([text for text, _ in batch], add_special_tokens=False)
        for encoding, (_, count) in zip(encodings, batch, strict=True):
            cuts = np.flatnonzero(np.diff(np.array(encoding.word_ids), append=-1)) + 1
            symbols.append(np.insert(np.array(encoding.ids, np.int32), cuts, GAP))
            weights.append(np.full(len(symbols[-1]), count, np.int32))
    return np.concatenate(symbols), np.concatenate(weights)


def _batches(words: Mapping[str, int]) -> Iterator[list[tuple[str, int]]]:
    """Words of equal count share a text, one to a line, which spares a call to the tokenizer for each."""
    by_count = defaultdict(list)
    for word, count in words.items():
        by_count[count].append(word)
    batch, size = [], 0
    for count, group in by_count.items():
        for start in range(0, len(group), _WORDS_PER_TEXT):
            batch.append(("\n" + "\n".join(group[start : start + _WORDS_PER_TEXT]), count))
            size += len(batch[-1][0])
            if size > _CHARACTERS_PER_BATCH:
                yield batch
                batch, size = [], 0
    yield batch


def _tokenizer(spec: Json) -> Tokenizer:
    """Handing over a large model directly takes a third of the time that its JSON does."""
    model = spec["model"]
    added = {token["content"]: token["id"] for token in spec["added_tokens"]}
    tokenizer = TextTokenizer.from_spec(spec | {"model": model | {"vocab": added, "merges": []}}).backend
    options = {key: model[key] for key in ("unk_token", "byte_fallback", "ignore_merges") if model[key]}
    tokenizer.model = models.BPE(model["vocab"], model["merges"], **options)
    return tokenizer
