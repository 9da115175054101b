"""Whole characters of the target scripts, before any longer token.

A byte-level base has tokens such as "the last byte of one character and the first two of the next". Merges
that rank after those can never repair the damage, so the merges that assemble a character rank first.
"""

import re
from collections import Counter

from adapt.scripts import script_name
from adapt.tokenizer.base import Vocabulary
from adapt.tokenizer.targets import Targets

# A rarer character does not justify a byte prefix that changes the ids of another script.
_WORTH_A_SHARED_PREFIX = 1e-4


def add_characters(
    vocabulary: Vocabulary, targets: Targets, counts: Counter[str], *, min_count: int, limit: int
) -> list[str]:
    """Make the frequent characters single tokens, with at most `limit` new entries.

    Returns the names of the other scripts whose ids change, since they share a new prefix.
    """
    token_of, total = vocabulary.spelling.token_of, counts.total()
    frequent = (each for each, count in counts.most_common() if count >= min_count and targets.owns(each))
    lacking = [each for each in frequent if token_of(each.encode()) not in vocabulary]
    if not vocabulary.spelling.byte_level:
        for character in lacking[:limit]:
            vocabulary.add(character)
        return []
    assembled, affected = set(), set()
    for character in lacking:
        data = character.encode()
        prefixes = [data[:length] for length in range(2, len(data))]
        missing = [prefix for prefix in prefixes if token_of(prefix) not in vocabulary]
        strangers = {script for prefix in missing for script in targets.strangers(prefix)}
        too_rare = strangers and counts[character] < _WORTH_A_SHARED_PREFIX * total
        if too_rare or len(vocabulary.new) + len(missing) >= limit:
            continue
        for part in (*prefixes, data):
            if part in missing or targets.claims(part):
                for halves in vocabulary.halves(token_of(part)):
                    vocabulary.merge_first(*halves)
        assembled.add(character)
        affected |= strangers
    _reconnect(vocabulary, assembled)
    return sorted(map(script_name, affected))


def _reconnect(vocabulary: Vocabulary, characters: set[str]) -> None:
    """Let the base's longer tokens form from whole characters, where they used to form from bytes."""
    if not characters:
        return
    spelt = (vocabulary.spelling.token_of(character.encode()) for character in characters)
    holds_one = re.compile("|".join(map(re.escape, spelt))).search
    for token in filter(holds_one, vocabulary.tokens()[: vocabulary.base_size]):
        for halves in vocabulary.halves(token):
            vocabulary.merge_last(*halves)
