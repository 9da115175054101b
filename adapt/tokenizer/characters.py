"""Whole characters of the target scripts, before any longer token.

A byte-level base has tokens such as "the last byte of one character and the first two of the next". Merges
that rank after those can never repair the damage, so the merges that assemble a character rank first.
"""

import os
from collections import Counter

from adapt.scripts import script_name, script_of
from adapt.tokenizer.base import Vocabulary
from adapt.tokenizer.targets import LATIN, Targets

# A rarer character does not justify a byte prefix that changes the ids of another script.
_WORTH_A_SHARED_PREFIX = 1e-4


def add_characters(
    vocabulary: Vocabulary, targets: Targets, counts: Counter[str], *, min_count: int, limit: int
) -> list[str]:
    """Make the frequent characters single tokens, with at most `limit` new entries.

    Returns the names of the other scripts whose ids change, since they share a new prefix.
    """
    characters = [each for each, count in counts.most_common() if count >= min_count and targets.owns(each)]
    if not vocabulary.spelling.byte_level:
        for character in [each for each in characters if each not in vocabulary][:limit]:
            vocabulary.add(character)
        return []
    token_of, total = vocabulary.spelling.token_of, counts.total()
    assembled, affected = set(), set()
    for character in characters:
        data = character.encode()
        prefixes = [data[:length] for length in range(2, len(data))]
        missing = [part for part in (*prefixes, data) if token_of(part) not in vocabulary]
        if not missing and (script_of(character) == LATIN or os.environ.get("LACK")):
            continue
        strangers = {script for part in missing if part != data for script in targets.strangers(part)}
        if len(vocabulary.new) + len(missing) > limit:
            continue
        if strangers and counts[character] < _WORTH_A_SHARED_PREFIX * total:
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
    for token in vocabulary.tokens()[: vocabulary.base_size]:
        if not characters.isdisjoint(vocabulary.spelling.bytes_of(token).decode(errors="ignore")):
            for halves in vocabulary.halves(token):
                vocabulary.merge_last(*halves)
