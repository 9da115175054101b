"""Finds the sentences of the evaluation sets inside other text."""

import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

import regex
from ahocorasick_rs import BytesAhoCorasick

# Anything shorter turns up by chance, so it counts only as a whole document.
MIN_SENTENCE_CHARACTERS = 30
# The automaton holds only the start of each sentence, which keeps it small and quick.
_PREFIX_BYTES = 64
_SENTENCE_END = regex.compile(r"(?<=\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']?)\s+|(?<=[。！？།༎។៕။።፧।॥])")
_LETTER = re.compile(r"[^\W\d_]")


def has_letters(text: bytes) -> bool:
    """The first few bytes nearly always settle it."""
    return any(_LETTER.search(part.decode(errors="ignore")) for part in (text[:20], text))


def _spellings(text: str) -> set[str]:
    return {text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}


def _sentences(document: str) -> Iterator[str]:
    for line in document.split("\n"):
        for sentence in (line, *_SENTENCE_END.split(line)):
            if len(sentence.strip()) >= MIN_SENTENCE_CHARACTERS and _LETTER.search(sentence):
                yield sentence.strip()


class EvalText:
    def __init__(self, documents: Iterable[str]) -> None:
        spelt = sorted({spelling for document in documents for spelling in _spellings(document)})
        self._documents = {document.encode() for document in spelt}
        by_prefix: dict[bytes, list[bytes]] = defaultdict(list)
        for sentence in sorted(
            {sentence.encode() for document in spelt for sentence in _sentences(document)}
        ):
            by_prefix[sentence[:_PREFIX_BYTES]].append(sentence)
        self._groups = list(by_prefix.values())

    def __getstate__(self) -> dict[str, object]:
        return {"_documents": self._documents, "_groups": self._groups}

    @cached_property
    def _automaton(self) -> BytesAhoCorasick:
        return BytesAhoCorasick(group[0][:_PREFIX_BYTES] for group in self._groups)

    def remove_from(self, documents: Sequence[bytes]) -> Iterator[tuple[int, bytes, bytes]]:
        """For each document that holds eval text: its index, what is left, and the first such text.

        Only the sentence goes, so that one shared sentence does not cost a book.
        """
        lengths = set(map(len, self._documents))
        whole = {i for i, text in enumerate(documents) if len(text) in lengths and text in self._documents}
        yield from ((index, b"", documents[index]) for index in sorted(whole))
        for index, spans in sorted(self._spans(documents).items()):
            if index not in whole:
                document = documents[index]
                yield index, _without(document, spans), document[slice(*min(spans))]

    def _spans(self, documents: Sequence[bytes]) -> dict[int, list[tuple[int, int]]]:
        if not self._groups:
            return {}
        joined = b"\n".join(documents)
        starts = list(accumulate((len(document) + 1 for document in documents), initial=0))
        spans = defaultdict(list)
        for group, place, _ in self._automaton.find_matches_as_indexes(joined, overlapping=True):
            index = bisect_right(starts, place) - 1
            start = place - starts[index]
            for sentence in self._groups[group]:
                if joined.startswith(sentence, place):
                    spans[index].append((start, start + len(sentence)))
        return spans


def _without(document: bytes, spans: list[tuple[int, int]]) -> bytes:
    kept, position = [], 0
    for start, end in sorted(spans):
        kept.append(document[position:start])
        position = max(position, end + (document[end : end + 1] == b" "))
    rest = b"".join([*kept, document[position:]]).strip()
    return rest if has_letters(rest) else b""
