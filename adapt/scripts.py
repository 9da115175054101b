"""Which Unicode `Script` text is written in. Scripts go by their ISO 15924 codes, such as `Knda`."""

from collections import Counter
from collections.abc import Mapping

from fontTools import unicodedata

_SHARED_OR_UNKNOWN = {"Zyyy", "Zinh", "Zzzz"}


def script_of(character: str) -> str | None:
    """None for what no one script owns: spaces, punctuation, joiners, the danda."""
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
