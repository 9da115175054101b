"""Which language a column, or one side of a translation file, is named for."""

import re
from collections.abc import Sequence
from functools import cache

from langcodes import Language

# As in `kn`, `kn-IN` and `kan_Knda`, also after `translation.` or `sentence_`. A region code does not count.
_TAGGED = re.compile(
    r"(?:.*\.|\w{4,}?[_ ]|src_|tgt_)?([a-z]{2,3})(?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*(?:@\w+)?"
)


def names_language(name: str, languages: Sequence[str]) -> bool:
    """Return whether `name` is a code of one of the languages, or its English or native name."""
    name = name.strip().casefold()
    tagged = _TAGGED.fullmatch(name)
    words = (word for word in re.split(r"[._ ]", name) if len(word) > 3)
    spellings = {name, *words, *(tagged.groups() if tagged else ())}
    return any(spellings & _names_of(language) for language in languages)


@cache
def _names_of(code: str) -> set[str]:
    language = Language.get(code)
    names = {code}
    # Files say `ar` and `uz` for what ISO 639-3 calls `arb` and `uzn`.
    for each in (language, language.prefer_macrolanguage()):
        if each.is_valid():
            names |= {str(each.language), each.to_alpha3(), each.display_name(), each.autonym()}
    return {name.casefold() for name in names}
