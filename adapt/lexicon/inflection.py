"""How a language inflects its words, learned from its text.

A rule replaces the last letters of a base with an ending, as "y" becomes "ies". A rule that many words share
is an inflection, and one that few words have is a coincidence. A language that inflects the start of its
words gets the same rules, on words that are read backwards.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass

_MAX_DROPPED = 2  # An ending may replace this many of a base's last letters.
_MIN_STEM = 3
_MAX_ENDING = 24
_MIN_WORDS = 4  # A rule that fewer words follow is a coincidence.
_MIN_STRENGTH = 0.7  # Relative to the rules for the other end of the word.
_LETTER_COST = 1.1  # The log odds against each letter of an ending, so that the longer stem wins.
# Without a rule as evidence, a shorter stem, or a smaller part of the word, often matches by chance.
_MIN_STEM_WITHOUT_RULE = 5
_MIN_SHARE_WITHOUT_RULE = 0.35
_MAX_STEM = 20

Rules = dict[str, dict[str, int]]
"""For each ending and the letters that it replaces, the number of words that are formed in this way."""


@dataclass
class Inflection:
    """The rules that lead from a word to its base."""

    endings: Rules
    prefixes: Rules

    @classmethod
    def learn(cls, words: Sequence[str], bases: Collection[str]) -> "Inflection":
        endings = _learn_rules(words, bases)
        prefixes = _learn_rules([word[::-1] for word in words], {base[::-1] for base in bases})
        # Words also rhyme by chance, so an end of the word that has only weak rules is not inflected.
        least = _MIN_STRENGTH * max(_strength(endings), _strength(prefixes))
        return cls(*(rules if _strength(rules) >= least else {} for rules in (endings, prefixes)))

    def bases(self, word: str, known: Container[str]) -> list[str]:
        """Return the known words that `word` may be a form of, with the most likely first."""
        found = [(score, stem + dropped) for score, stem, dropped in _readings(word, self.endings)]
        found += [
            (score, (stem + dropped)[::-1]) for score, stem, dropped in _readings(word[::-1], self.prefixes)
        ]
        return [base for _, base in sorted((each for each in found if each[1] in known), reverse=True)]

    def guess_base(self, word: str, known: Container[str]) -> str | None:
        """Return the most likely base. If no rule fits, return the longest known word inside `word`."""
        if bases := self.bases(word, known):
            return bases[0]
        shortest = max(_MIN_STEM_WITHOUT_RULE, math.ceil(_MIN_SHARE_WITHOUT_RULE * len(word)))
        for length in range(min(len(word), _MAX_STEM), shortest - 1, -1):
            for start in range(len(word) - length + 1):
                if word[start : start + length] in known:
                    return word[start : start + length]
        return None


def affix(word: str, base: str) -> str:
    """Return the outermost letters in which a word differs from its base, such as "-ed" or "ba-"."""
    start, end = _shared_start(word, base), _shared_start(word[::-1], base[::-1])
    return "-" + word[start:][-3:] if start >= end else word[: len(word) - end][:3] + "-"


def _strength(rules: Rules) -> int:
    """Return how many words the ten most productive rules explain."""
    return sum(sorted(count for each in rules.values() for count in each.values())[-10:])


def _shared_start(first: str, second: str) -> int:
    length = min(len(first), len(second))
    return next((position for position in range(length) if first[position] != second[position]), length)


def _readings(word: str, rules: Rules) -> Iterator[tuple[float, str, str]]:
    """Yield a score, the stem and the replaced letters for each rule that fits the word."""
    # A long ending is evidence enough for a stem that is one letter too short.
    shortest = _MIN_STEM - 1 if len(word) > _MIN_STEM + 1 else _MIN_STEM
    for cut in range(max(shortest, len(word) - _MAX_ENDING), len(word)):
        for dropped, count in rules.get(word[cut:], {}).items():
            yield math.log(count) - _LETTER_COST * (len(word) - cut), word[:cut], dropped


def _learn_rules(words: Sequence[str], bases: Collection[str]) -> Rules:
    by_stem = defaultdict(list)
    for base in sorted(bases):
        for cut in range(max(len(base) - _MAX_DROPPED, _MIN_STEM), len(base) + 1):
            by_stem[base[:cut]].append(base[cut:])
    readings = [
        [
            (word[cut:], dropped)
            for cut in range(max(_MIN_STEM, len(word) - _MAX_ENDING), len(word))
            for dropped in by_stem.get(word[:cut], ())
            if len(dropped) < len(word) - cut and not dropped.startswith(word[cut])
        ]
        for word in words
    ]
    # Count every reading, and then only the best reading of each word: one round of hard EM.
    counts = Counter(rule for rules in readings for rule in rules)
    best = Counter(
        max(rules, key=lambda rule: math.log(counts[rule]) - _LETTER_COST * len(rule[0]))
        for rules in readings
        if rules
    )
    learned: Rules = {}
    for (ending, dropped), count in best.items():
        if count >= _MIN_WORDS:
            learned.setdefault(ending, {})[dropped] = count
    return learned
