"""The scripts that get new tokens. A token that holds none of their characters is never added."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import regex
from fontTools import unicodedata
from fontTools.unicodedata import Scripts

from adapt.errors import AdaptError
from adapt.scripts import count_scripts, script_name, script_of
from adapt.tokenizer.sample import Sample
from adapt.tokenizer.text import TextTokenizer

LATIN = "Latn"
# A rarer script is taken for quotation, and keeps its ids.
_MIN_SHARE = 0.05
_NOTABLE_SHARE = 0.01
# Bases spell English in about 1.2 tokens a word, and a language that they lack in over 2.
_WELL_SERVED = 1.8
# Zero-width space, non-joiner and joiner.
_JOINERS = "\u200b\u200c\u200d"
_LAST_PARTIAL_CHARACTER = re.compile(rb"(?:[\xe0-\xef][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{1,2})\Z")


@dataclass(frozen=True)
class Targets:
    scripts: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [script_name(script) for script in self.scripts]

    def owns(self, character: str) -> bool:
        return script_of(character) in self.scripts

    def strangers(self, prefix: bytes) -> set[str]:
        """The other scripts that have characters which start with these two or three bytes."""
        return _scripts_under(prefix) - {*self.scripts}

    def claims(self, data: bytes) -> bool:
        """Whether these bytes occur only in text that holds one of the scripts."""
        if any(map(self.owns, data.decode(errors="ignore"))):
            return True
        partial = _LAST_PARTIAL_CHARACTER.search(data)
        scripts = _scripts_under(partial[0]) if partial else set()
        return bool(scripts) and scripts <= {*self.scripts}


def choose_targets(named: tuple[str, ...], sample: Sample, base: TextTokenizer) -> tuple[Targets, list[str]]:
    """The scripts named in the recipe or else those of the corpus, with any warnings."""
    counts = count_scripts(sample.characters)
    if absent := [script_name(script) for script in named if script not in counts]:
        raise AdaptError(f"The corpus has no {absent[0]} text. Remove it from `tokenizer.scripts`.")
    if named:
        return Targets(tuple(dict.fromkeys(named))), []
    if not counts:
        raise AdaptError("The corpus holds no letters of any script. Check `data.target` and its column.")
    shares = {script: count / counts.total() for script, count in counts.most_common()}
    # English beside another script is left as it is, even where it is the larger part.
    beside_latin = any(share >= _MIN_SHARE for script, share in shares.items() if script != LATIN)
    if LATIN in shares and beside_latin and _serves_latin_well(base, sample):
        del shares[LATIN]
    threshold = min(_MIN_SHARE, max(shares.values()))
    warnings = [
        f"{script_name(script)} is {share:.1%} of the corpus's letters, and gets no new tokens. "
        "To give it some, list every script in `tokenizer.scripts`."
        for script, share in shares.items()
        if _NOTABLE_SHARE <= share < threshold
    ]
    return Targets(tuple(script for script, share in shares.items() if share >= threshold)), warnings


def _serves_latin_well(base: TextTokenizer, sample: Sample) -> bool:
    """Tell English among the target text from a second language. Names cost more in both, so are left out."""
    text = " ".join(sample.excerpt())
    words = regex.findall(r" (?=\p{Ll})\p{Latin}[\p{Latin}\p{M}]*", text)
    return len(base.encode(["".join(words)])[0]) <= _WELL_SERVED * len(words) + 1


def word_pattern(scripts: Iterable[str]) -> str:
    """A run of the scripts' characters, digits apart. What no script owns may continue a word, not start it.

    Their own punctuation counts, or Tibetan would be cut at every syllable and Burmese cost 5% more.
    Classes are written out, since regex engines differ in their names for scripts and in their Unicode.
    """
    own = "".join(regex.findall(r"[^\p{N}\s]", "".join(_characters(*scripts))))
    return f"{_character_class(own)}{_character_class(own + _continuers())}*"


def marked_latin_pattern() -> str:
    """A Latin word with a combining mark or a joiner in it, as Yoruba has and English has not."""
    latin = "".join(_characters(LATIN))
    marks = "".join(regex.findall(r"\p{M}", _continuers())) + _JOINERS[1:]
    letter, mark, either = map(_character_class, (latin, marks, latin + marks))
    return f"(?<!{letter}){letter}+{mark}{either}*"


def _characters(*scripts: str) -> Iterator[str]:
    for start, end, script in zip(Scripts.RANGES, Scripts.RANGES[1:], Scripts.VALUES, strict=False):
        if script in scripts:
            yield from map(chr, range(start, end))


@cache
def _continuers() -> str:
    """Accents, Arabic vowels, the kana's long sound and the like, but not the selectors of emoji."""
    shared = "".join(_characters("Zinh", "Zyyy"))
    return (
        "".join(regex.findall(r"(?!\p{Variation_Selector})[\p{M}\p{Lm}](?<=[\0-\uffff])", shared)) + _JOINERS
    )


def _character_class(characters: str) -> str:
    points = {*map(ord, characters)}
    starts = sorted(point for point in points if point - 1 not in points)
    ends = sorted(point for point in points if point + 1 not in points)
    ranges = (chr(a) if a == b else f"{chr(a)}-{chr(b)}" for a, b in zip(starts, ends, strict=True))
    return f"[{''.join(ranges)}]"


@cache
def _scripts_under(prefix: bytes) -> set[str]:
    length = 4 if prefix[0] >= 0xF0 else 3
    first, last = (ord(prefix.ljust(length, filler).decode()) for filler in (b"\x80", b"\xbf"))
    return {unicodedata.script(chr(point)) for point in range(first, last + 1)} - {"Zzzz"}
