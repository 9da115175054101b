"""One word typed in several ways: counting the spellings, unifying them, and comparing text across them.

A tokenizer learns each spelling as a separate word. Three data sets say which are equivalent: Unicode's
canonical decompositions, the look-alikes of UTS #39, and the alphabets of CLDR and Google Fonts.
The alphabets are needed because ي is only a substitute for ی in Persian, but a separate letter in Pashto.
"""

import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import combinations
from typing import Self

import numpy as np
import regex
from numpy.typing import NDArray

from adapt.corpus.characters import code_points
from adapt.files import Json
from adapt.recipe import Data, Role
from adapt.recipe.languages import script_of

# No character past these planes has a canonical decomposition into two.
_DECOMPOSING_PLANES = 0x20000
# Spellings that the Unicode Standard describes and its look-alikes lack: those of Malayalam's chillus and
# Bengali's khanda ta from before they had characters, and Thai and Lao vowels typed by their shapes.
_OLDER_SPELLINGS = {
    **{f"{base}\u0d4d\u200d": chillu for base, chillu in zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True)},
    "\u09a4\u09cd\u200d": "\u09ce",
    "\u0e40\u0e40": "\u0e41",
    "\u0e4d\u0e32": "\u0e33",
    "\u0ec0\u0ec0": "\u0ec1",
    "\u0ecd\u0eb2": "\u0eb3",
}
# Vowel signs that stand on both sides of their consonant, typed with the right half first.
_SWAPPED_HALVES = {
    unicodedata.normalize("NFD", sign)[::-1]: sign for sign in "\u09cb\u0b4b\u0bca\u0bcb\u0d4a\u0d4b\u0ddc"
}
# Unicode's look-alikes count these as yeh, heh or tteh, since they join alike. Yet Urdu, Sorani and their
# neighbours write them beside those, for other sounds, and not every alphabet is listed in full.
_LETTERS_OF_THEIR_OWN = "\u06ba\u06d2\u06be\u06d5\u06bb"
_VOWEL_AND_ITS_PARTS = regex.compile(r"\p{InSC=Vowel_Independent}\P{InSC=Consonant}\p{M}")

# A vowel sign that is drawn to the left of its consonant, and stored after it.
_LEFT_VOWEL = r"[\p{InPC=Left}&&\p{InSC=Vowel_Dependent}]"
# Burmese အ and Shan ဢ are classed as vowels, and take vowel signs as consonants do.
_CONSONANT = r"(?:[\p{InSC=Consonant}\u1021\u1022]\p{InSC=Nukta}?)"
_STACKER = r"(?:\p{InSC=Pure_Killer}?[\p{InSC=Virama}\p{InSC=Invisible_Stacker}]\u200d?)"
_CLUSTER = rf"{_CONSONANT}(?:{_STACKER}{_CONSONANT})*\p{{InSC=Consonant_Medial}}*"
# What such a vowel may follow. The last is Mon's asat, which alone comes before the vowel.
_BEARER = (
    r"[\p{L}\p{InSC=Nukta}\p{InSC=Consonant_Medial}\p{InSC=Consonant_Subjoined}\p{InSC=Register_Shifter}"
    r"\p{Variation_Selector}\u200c\u200d\u25cc]|\u103e\u103a"
)
_LEFT_VOWELS = regex.compile(_LEFT_VOWEL, regex.V1)
_BEFORE_CLUSTER = regex.compile(f"({_LEFT_VOWEL})({_CLUSTER})", regex.V1)
_STRANDED = regex.compile(
    f"({_LEFT_VOWEL})(?<!(?:{_BEARER}).|{'|'.join(_SWAPPED_HALVES)})({_CLUSTER})", regex.V1
)
_BEFORE_NO_CLUSTER = regex.compile(f"{_LEFT_VOWEL}(?!{_CONSONANT})", regex.V1)

# A text with fewer letters and words can appear in unrelated text. Chosen by judgement, not measured.
_MIN_LETTERS, _MIN_WORDS = 25, 3
# Modifier letters are left out, since they are typed as apostrophes and dashes.
_SPELLS_A_WORD = regex.compile(r"[[\p{L}\p{M}]--\p{Lm}--\p{Variation_Selector}]", regex.V1)


# Counting


def count_split_letters(text: str) -> Counter[str]:
    """Count how often `text` spells a letter as several characters, by that spelling."""
    split: Counter[str] = Counter()
    for codes in code_points(text, overlap=1):
        firsts = np.flatnonzero(_in_a_split_letter(1).take(codes[1:]))
        firsts = firsts[_in_a_split_letter(0).take(codes[firsts])]
        # Each pair is packed into one integer, so that numpy can count it.
        pairs, counts = np.unique(codes[firsts] << 32 | codes[firsts + 1], return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            parts = chr(pair >> 32) + chr(pair & 0xFFFFFFFF)
            if parts in _letters_by_parts():
                split[parts] += count
    if "\u200d" in text:
        split += {parts: text.count(parts) for parts in _OLDER_SPELLINGS if len(parts) > 2}
    return split


def mixed_spellings(
    characters: Counter[str], split_letters: Counter[str], strays: Counter[str], languages: Sequence[str]
) -> list[Json]:
    """List the letters that occur in two spellings, sorted by the count of the rarer spelling.

    `strays` are the letters of other scripts within words. Look-alikes are listed only if `languages` is set.
    """
    others = [(_letters_by_parts()[parts], parts, count) for parts, count in split_letters.items()]
    if languages:
        others += _stand_ins(characters, strays, languages)
    mixed = [
        {"letter": letter, "as_one": characters[letter], "parts": other, "as_two": count}
        for letter, other, count in others
        if characters[letter]
    ]
    return sorted(mixed, key=lambda entry: (-min(entry["as_one"], entry["as_two"]), entry["letter"]))


def _stand_ins(
    characters: Counter[str], strays: Counter[str], languages: Sequence[str]
) -> Iterator[tuple[str, str, int]]:
    """Yield each letter with a look-alike that is typed in its place, and how often that is."""
    by_shape = defaultdict(list)
    for character, _ in characters.most_common():
        if (
            script_of(character)
            and _SPELLS_A_WORD.match(character)
            and character not in _LETTERS_OF_THEIR_OWN
        ):
            by_shape[_skeleton(character)].append(character)
    for alike in by_shape.values():
        paired = set()
        for pair in combinations(alike, 2):
            if script_of(pair[0]) != script_of(pair[1]):
                letter, other = sorted(pair, key=strays.__getitem__)
                count = strays[other]
            elif (
                "".join(pair).isalpha()
                and not any(map(str.isascii, pair))
                and _are_one_letter(pair, languages)
            ):
                letter, other = sorted(pair, key=lambda each: each.lower() not in _alphabet(languages))
                count = characters[other]
            else:
                continue
            # A substitute that looks like several letters is paired with the most common, which comes first.
            if count and other not in paired:
                paired.add(other)
                yield letter, other, count


def _are_one_letter(pair: tuple[str, str], languages: Sequence[str]) -> bool:
    """Return whether the alphabet has only one of two look-alikes. If it is unknown, all alphabets vote."""
    own = _alphabet(languages)
    alphabets = [own] if own else _alphabets().values()
    held = Counter(sum(letter.lower() in alphabet for letter in pair) for alphabet in alphabets)
    return held[1] > held[2]


def _alphabet(languages: Sequence[str]) -> set[str]:
    """Return the letters of these languages, or none unless all are listed."""
    from langcodes import Language

    tags = (Language.get(code) for code in languages)
    found = [
        _alphabets().get(tag.language) or _alphabets().get(tag.prefer_macrolanguage().language)
        for tag in tags
    ]
    return set().union(*filter(None, found)) if all(found) else set()


def has_vowels_first(text: str) -> bool:
    """Return whether a vowel sign is typed before its consonant, where it cannot belong to an earlier one."""
    return bool(_STRANDED.search(text))


# Unifying


@dataclass(frozen=True)
class Respelling:
    """The rewriting that a recipe asks for."""

    nfc: bool
    reorder_vowels: bool = False
    unify: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Data, role: Role) -> Self:
        """Return a role's rewriting. Replay gets only NFC, since a Persian misspelling is right in Arabic."""
        nfc = cls(data.normalize == "nfc")
        if role != "target":
            return nfc
        return cls(nfc.nfc, data.reorder_vowels, {nfc(old): new for old, new in data.unify.items()})

    def __bool__(self) -> bool:
        return bool(self.nfc or self.reorder_vowels or self.unify)

    def __call__(self, text: str) -> str:
        if self.reorder_vowels and has_vowels_first(text):
            text = "\n".join(map(_vowels_last, text.split("\n")))
        if self.unify:
            # NFC is applied first too, so that a yeh that only carries a hamza is not replaced.
            text = self._spellings.sub(lambda found: self.unify[found[0]], self._normalized(text))
        return self._normalized(text)

    def _normalized(self, text: str) -> str:
        return unicodedata.normalize("NFC", text) if self.nfc else text

    @cached_property
    def _spellings(self) -> regex.Pattern[str]:
        longest_first = sorted(self.unify.items(), key=lambda item: -len(item[0]))
        return regex.compile("|".join(_spelling_pattern(old, new) for old, new in longest_first))


def _spelling_pattern(old: str, new: str) -> str:
    pattern, script = regex.escape(old), script_of(new[0])
    if script is None or script_of(old[0]) in (script, None):
        return pattern
    # A Latin `i` stands for Ukrainian's only in a Cyrillic word, and English keeps its own.
    return rf"{pattern}(?:(?<=\p{{sc={script}}}\w{{0,2}}{pattern})|(?=\w{{0,2}}\p{{sc={script}}}))"


def _vowels_last(line: str) -> str:
    """Move vowel signs after their consonants. The other vowels of the line decide the ambiguous ones."""
    is_as_drawn = has_vowels_first(line) and not _BEFORE_NO_CLUSTER.search(line)
    return (_BEFORE_CLUSTER if is_as_drawn else _STRANDED).sub(r"\2\1", line)


# Comparing


def fold(text: str) -> str:
    """Reduce text to what it says: its letters, marks and digits, whatever their case and spelling."""
    undotted = unicodedata.normalize("NFD", text).replace("I\u0307", "I").replace("i\u0307", "i")
    folded = "".join(map(_fold_character, undotted))
    # Vowels that some people type before their consonant go to the end, where both orders agree.
    return _LEFT_VOWELS.sub("", folded) + "".join(_LEFT_VOWELS.findall(folded))


def search_key(text: str) -> str:
    """Fold the text character by character, so that the key of a substring is a substring of the key.

    It leaves out what `fold` moves or joins: left vowel signs, and the dot of a Turkish `İ`.
    """
    # The key is decomposed already. This only puts the marks of each letter in one order.
    return unicodedata.normalize("NFD", text.translate(_SEARCH_KEYS))


def letters(text: str) -> str:
    """Return the folded letters and marks of a text, without its digits."""
    return text.translate(_LETTERS)


def is_distinctive(text: str) -> bool:
    """Return whether a text is too long to appear within another by coincidence."""
    return (
        len(letters(text)) >= _MIN_LETTERS or sum(1 for word in text.split() if letters(word)) >= _MIN_WORDS
    )


class _Folding(dict[int, str]):
    """A table for `str.translate` that fills as it is used. It folds, and removes what a pattern matches."""

    def __init__(self, removed: str) -> None:
        self._removed = regex.compile(removed, regex.V1)

    def __missing__(self, code: int) -> str:
        self[code] = self._removed.sub("", fold(chr(code)))
        return self[code]


_SEARCH_KEYS = _Folding(rf"{_LEFT_VOWEL}|\u0307")
_LETTERS = _Folding(r"[^[\p{L}--\p{Lm}]\p{M}]")


@cache
def _fold_character(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if not _SPELLS_A_WORD.match(character):
        return ""
    decomposed = unicodedata.normalize("NFKD", _parts_by_letter().get(character, character)).casefold()
    return _skeleton("".join(_SPELLS_A_WORD.findall(decomposed)))


def _skeleton(text: str) -> str:
    """Return the same string for all text that looks the same, as UTS #39 does."""
    return "".join(map(_shape, unicodedata.normalize("NFKD", text)))


@cache
def _shape(character: str) -> str:
    """Return the first character that looks like this one and is, like it, a letter or a mark."""
    # The data link each character to its prototype alone, and so to the others through that.
    near = _look_alikes().get(character, [])
    alike = {character, *near, *(other for each in near for other in _look_alikes()[each])}
    kind = unicodedata.category(character)[0]
    return min(other for other in alike if len(other) == 1 and unicodedata.category(other)[0] == kind)


# The data


@cache
def _look_alikes() -> dict[str, list[str]]:
    from confusable_homoglyphs.confusables import confusables_data

    # The package keeps the direction marks that Unicode's file puts around right-to-left text.
    return {
        text.strip("\u200e"): [entry["c"].strip("\u200e") for entry in entries]
        for text, entries in confusables_data.items()
    }


@cache
def _alphabets() -> dict[str | None, set[str]]:
    """Return each language's letters, in lower case and in all its scripts."""
    import gflanguages

    alphabets: dict[str | None, set[str]] = defaultdict(set)
    for language in gflanguages.LoadLanguages().values():
        alphabets[language.language] |= gflanguages.parse(language.exemplar_chars.base.lower())
    return dict(alphabets)


@cache
def _parts_by_letter() -> dict[str, str]:
    """Return how letters are written in parts that NFC does not join, such as आ as अ and a vowel sign."""
    vowels = {
        letter: parts
        for letter, alike in _look_alikes().items()
        for parts in alike
        if len(parts) == 2 and _VOWEL_AND_ITS_PARTS.fullmatch(letter + parts)
        if script_of(letter) == script_of(parts[0]) == script_of(parts[1])
    }
    return vowels | {letter: parts for parts, letter in _OLDER_SPELLINGS.items()}


@cache
def _letters_by_parts() -> dict[str, str]:
    """Return the letters that can also be written as several characters, by that spelling."""
    letters = {parts: letter for letter, parts in _parts_by_letter().items()} | _SWAPPED_HALVES
    for letter in map(chr, range(_DECOMPOSING_PLANES)):
        parts = unicodedata.decomposition(letter).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            letters["".join(chr(int(part, 16)) for part in parts)] = letter
    return letters


@cache
def _in_a_split_letter(position: int) -> NDArray[np.bool_]:
    table = np.zeros(sys.maxunicode + 1, bool)
    table[[ord(parts[position]) for parts in _letters_by_parts() if len(parts) == 2]] = True
    return table
