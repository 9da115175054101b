"""What a tokenizer learns from: a seeded sample of the corpus, and the scripts in it that get new tokens.

A trainer's memory grows with the bytes that it is given and with the longest run among them, so the sample
has a bounded size and consists of short passages.
"""

import heapq
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain

import numpy as np
import regex
from fontTools.unicodedata import script as unicode_script

from adapt.console import progress
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.recipe.languages import count_scripts, script_name, script_of
from adapt.tokenizer.folder import TextTokenizer

# In characters, so at most 4,000 bytes: by default, SentencePiece skips a line of over 4,192.
PASSAGE_LENGTH = 1000
# Thousands of words: enough to estimate a cost per word, and quick to pre-tokenize several times.
_EXCERPT_BYTES = 200_000
# Characters are counted in arrays of four bytes each, so this many passages take at most 20 MB.
_PASSAGES_PER_COUNT = 5000

LATIN = "Latn"
# Shares of the corpus's letters, chosen by judgement. A script below the first is treated as quotation and
# keeps its ids. If it is above the second, the user gets a warning about that.
_TARGET_SHARE = 0.05
_NOTABLE_SHARE = 0.01
# In tokens per word. Base models need about 1.2 for English, and over 2 for a language that they lack.
_WELL_SERVED = 1.8

_WORD = re.compile(r" ?\S+")
_GRAPHEME = regex.compile(r"\X")
# The first two bytes of a three-byte UTF-8 character, or the first two or three of a four-byte one.
_ENDS_IN_PARTIAL_CHARACTER = re.compile(rb"(?:[\xe0-\xef][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{1,2})\Z")


@dataclass(frozen=True)
class Sample:
    passages: list[str]
    bytes_used: int
    bytes_skipped: int

    @cached_property
    def words(self) -> Counter[str]:
        return count_words(self.passages)

    @cached_property
    def characters(self) -> Counter[str]:
        return count_characters(self.passages)

    def excerpt(self) -> list[str]:
        """Return evenly spaced passages, for decisions that do not need the whole sample."""
        return self.passages[:: self.bytes_used // _EXCERPT_BYTES + 1]

    def summary(self) -> Json:
        # A mixed spelling is a word in several canonically equal forms, as with U+09DF and U+09AF U+09BC.
        unnormalized = (word for word in self.words if not unicodedata.is_normalized("NFC", word))
        forms = Counter(unicodedata.normalize("NFC", word) for word in unnormalized)
        return {
            "bytes_used": self.bytes_used,
            "bytes_skipped": self.bytes_skipped,
            "distinct_words": len(self.words),
            "mixed_spellings": sum(count > 1 or word in self.words for word, count in forms.items()),
        }


def take_sample(documents: Iterable[str], limit: int, seed: int) -> Sample:
    """Draw passages of at most `limit` bytes in all, uniformly and in one pass.

    This is reservoir sampling: each passage gets a random rank, and the lowest ranks are dropped.
    """
    rank = random.Random(seed).random
    kept: list[tuple[float, int, str]] = []
    seen = used = 0
    with progress(desc="Sampling", unit="B", unit_scale=True) as bar:
        for document in documents:
            for passage in passages_of(document):
                size = len(passage.encode())
                heapq.heappush(kept, (rank(), size, passage))
                seen += size
                used += size
                while used > limit:
                    _, dropped_size, _ = heapq.heappop(kept)
                    used -= dropped_size
            bar.update(seen - bar.n)

    passages = [passage for _, _, passage in kept]
    if not any(passage.strip() for passage in passages):
        raise AdaptError("There is no text to learn a tokenizer from. Check that the files are not empty.")
    return Sample(passages, bytes_used=used, bytes_skipped=seen - used)


def passages_of(document: str) -> Iterator[str]:
    """Cut a document into passages, before a space or, in a long run without one, between graphemes."""
    start = 0
    while len(document) - start > PASSAGE_LENGTH:
        limit = start + PASSAGE_LENGTH
        end = document.rfind(" ", start + 1, limit + 1)
        if end < 0:
            last_grapheme = _GRAPHEME.findall(document[start : limit + 1])[-1]
            # A grapheme that is longer than a passage has to be cut.
            end = limit + 1 - len(last_grapheme) if len(last_grapheme) <= PASSAGE_LENGTH else limit
        yield document[start:end]
        start = end
    if start < len(document):
        yield document[start:]


def count_words(texts: list[str]) -> Counter[str]:
    """Count the runs between white space, each with the space before it if it has one."""
    return Counter(chain.from_iterable(map(_WORD.findall, texts)))


def count_characters(texts: list[str]) -> Counter[str]:
    counts = np.zeros(0x110000, np.int64)  # One for each Unicode code point.
    for start in range(0, len(texts), _PASSAGES_PER_COUNT):
        text = "".join(texts[start : start + _PASSAGES_PER_COUNT])
        counts += np.bincount(np.frombuffer(text.encode("utf-32-le"), np.uint32), minlength=len(counts))
    return Counter({chr(point): int(counts[point]) for point in np.flatnonzero(counts)})


@dataclass(frozen=True)
class TargetScripts:
    """The scripts that get new tokens. New tokens occur only in them, so other text keeps its ids."""

    codes: tuple[str, ...]
    """ISO 15924 codes, such as `Knda`."""

    @property
    def names(self) -> list[str]:
        return [script_name(code) for code in self.codes]

    def has_character(self, character: str) -> bool:
        return script_of(character) in self.codes

    def has_token(self, data: bytes) -> bool:
        """Tell whether these bytes occur only in text that holds one of the scripts."""
        if any(map(self.has_character, data.decode(errors="ignore"))):
            return True
        partial = _ENDS_IN_PARTIAL_CHARACTER.search(data)
        scripts = _scripts_starting_with(partial[0]) if partial else set()
        return bool(scripts) and scripts.issubset(self.codes)

    def others_starting_with(self, prefix: bytes) -> set[str]:
        """Find the other scripts that have characters which start with these two or three bytes."""
        return _scripts_starting_with(prefix).difference(self.codes)


def choose_scripts(
    named: tuple[str, ...], sample: Sample, base: TextTokenizer
) -> tuple[TargetScripts, list[str]]:
    """Return the scripts that the recipe names or else the sample's main ones, and any warnings."""
    counts = count_scripts(sample.characters)
    if absent := [script_name(script) for script in named if script not in counts]:
        raise AdaptError(f"The corpus has no {absent[0]} text. Remove it from `tokenizer.scripts`.")
    if named:
        return TargetScripts(tuple(dict.fromkeys(named))), []
    if not counts:
        raise AdaptError("The corpus holds no letters of any script. Check `data.target` and its column.")

    shares = {script: count / counts.total() for script, count in counts.most_common()}
    # English beside another script is left as it is, even where it is the larger part.
    has_other_script = any(share >= _TARGET_SHARE for script, share in shares.items() if script != LATIN)
    if LATIN in shares and has_other_script and _serves_latin_well(base, sample):
        del shares[LATIN]

    # The most common script is a target however small its share.
    threshold = min(_TARGET_SHARE, max(shares.values()))
    warnings = [
        f"{script_name(script)} is {share:.1%} of the corpus's letters, and gets no new tokens. "
        "To give it some, list every script in `tokenizer.scripts`."
        for script, share in shares.items()
        if _NOTABLE_SHARE <= share < threshold
    ]
    return TargetScripts(tuple(script for script, share in shares.items() if share >= threshold)), warnings


def _serves_latin_well(base: TextTokenizer, sample: Sample) -> bool:
    """Tell whether the sample's Latin words are as cheap for the base as English is."""
    # Names are costly in any language, so only words in lower case count.
    words = regex.findall(r" (?=\p{Ll})\p{Latin}[\p{Latin}\p{M}]*", " ".join(sample.excerpt()))
    [ids] = base.encode(["".join(words)])
    return len(ids) <= _WELL_SERVED * len(words) + 1


@cache
def _scripts_starting_with(prefix: bytes) -> set[str]:
    # UTF-8 keeps the order of code points, and its continuation bytes run from 0x80 to 0xBF.
    length = 4 if prefix[0] >= 0xF0 else 3
    first = ord(prefix.ljust(length, b"\x80").decode())
    last = ord(prefix.ljust(length, b"\xbf").decode())
    # Shared characters such as punctuation count as a script here, and only unassigned ones do not.
    return {unicode_script(chr(point)) for point in range(first, last + 1)} - {"Zzzz"}
