"""The names of languages, and the Unicode scripts of text. A script has an ISO 15924 code, such as `Knda`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from fontTools import unicodedata

_SHARED_OR_UNKNOWN = {"Zyyy", "Zinh", "Zzzz"}


def language_name(code: str, *, native: bool = False) -> str:
    """Return the name in English or, if `native`, in the language itself. An unknown code is its own name."""
    from langcodes import Language

    language = Language.get(code)
    name = language.autonym() if native else language.display_name()
    return code if name.startswith("Unknown language") else name


def language_names(codes: Sequence[str]) -> str:
    *others, last = map(language_name, codes)
    return f"{', '.join(others)} and {last}" if others else last


def script_of(character: str) -> str | None:
    """Return the character's script, or None if scripts share it, as they do spaces and punctuation."""
    script = unicodedata.script(character)
    return None if script in _SHARED_OR_UNKNOWN else script


def script_name(script: str) -> str:
    return unicodedata.script_name(script)


def count_scripts(characters: Mapping[str, int]) -> Counter[str]:
    """Sum the counts of characters by script."""
    scripts: Counter[str] = Counter()
    for character, count in characters.items():
        if script := script_of(character):
            scripts[script] += count
    return scripts
