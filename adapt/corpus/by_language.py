"""The held-out target text of each language, for a recipe that has several."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from adapt.corpus.characters import usual_scripts
from adapt.corpus.splits import Corpus, sample_of
from adapt.recipe import Source
from adapt.recipe.languages import count_scripts

_SCRIPT_SAMPLE_CHARACTERS = 1000  # Enough to show a document's script.


def held_out_by_language(
    corpus: Corpus, languages: Sequence[str], sources: Sequence[Source], limit: int
) -> dict[str, list[str]]:
    """Return up to `limit` bytes of each language, identified by the source's `language` or by the script."""
    scripts = {code: usual_scripts([code]) for code in languages}
    named: dict[str | None, list[str]] = defaultdict(list)
    found: dict[str | None, list[str]] = defaultdict(list)
    for index, text in corpus.held_out_with_sources("target"):
        code = None if index is None else sources[index].language
        named[code].append(text)
        found[code or _only_language_in_script(text, scripts)].append(text)
    # If a language got no text, it may be written in the script of another, whose text would then mix both.
    texts = found if found.keys() >= {*languages} else named
    return {code: sample_of(texts[code], limit) for code in languages if code in texts}


def language_of(text: str, languages: Sequence[str]) -> str | None:
    """Return which of the recipe's languages a target text is in, if its script shows that."""
    if len(languages) == 1:
        return languages[0]
    return _only_language_in_script(text, {code: usual_scripts([code]) for code in languages})


def _only_language_in_script(text: str, scripts: Mapping[str, set[str]]) -> str | None:
    """Return the only language that uses the text's script. A language with no known script fits any."""
    for script, _ in count_scripts(Counter(text[:_SCRIPT_SAMPLE_CHARACTERS])).most_common(1):
        candidates = [code for code, own in scripts.items() if script in own or not own]
        if len(candidates) == 1:
            return candidates[0]
    return None
