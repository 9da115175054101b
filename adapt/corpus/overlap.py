"""Finds the sentences of the evaluation sets inside other text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import regex
from ahocorasick_rs import BytesAhoCorasick

# Anything shorter turns up by chance, so it counts only as a whole document.
MIN_SENTENCE_CHARACTERS = 30
# The automaton holds only the start of each sentence, which keeps it small and quick.
_PREFIX_BYTES = 64
_SENTENCE_END = regex.compile(r"(?<=\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']?)\s+|(?<=[。！？])")
_LETTER = re.compile(r"[^\W\d_]")


def has_letters(text: bytes) -> bool:
    return bool(_LETTER.search(text.decode()))


def _spellings(text: str) -> set[str]:
    return {text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}


def _sentences(document: str) -> Iterator[str]:
    for line in document.split("\n"):
        for sentence in (line, *_SENTENCE_END.split(line)):
            if len(sentence.strip()) >= MIN_SENTENCE_CHARACTERS:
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

    def remove_from(self, document: bytes) -> tuple[bytes, list[bytes]]:
        """What is left of `document`, and what was taken out. One shared sentence does not cost a book."""
        if document in self._documents:
            return b"", [document]
        if not self._groups:
            return document, []
        spans = sorted(
            (start, start + len(sentence))
            for group, start, _ in self._automaton.find_matches_as_indexes(document, overlapping=True)
            for sentence in self._groups[group]
            if document.startswith(sentence, start)
        )
        if not spans:
            return document, []
        kept, position = [], 0
        for start, end in spans:
            kept.append(document[position:start])
            position = max(position, end + (document[end : end + 1] == b" "))
        rest = b"".join([*kept, document[position:]]).strip()
        return rest if has_letters(rest) else b"", [document[start:end] for start, end in spans]
