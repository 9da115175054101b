"""Tasks that are built from held-out sentence pairs: choosing a translation among four.

A sentence is on one line and a candidate on the next. A model needs no solved example, since whatever it
understands of a line makes a matching next line likelier. Choosing is far easier than translating, so these
tasks only show the first signs of understanding.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice

import regex

from adapt.corpus import Pair
from adapt.evaluation.tasks import Example, LoadedTask

# Each candidate takes time to score. With fewer, guessing would be right too often to tell from knowledge.
_CANDIDATES = 4

# These limits keep the tasks to a few minutes on a CPU, where a base may spend a token on every byte.
_MIN_PAIRS, _MAX_PAIRS = 32, 64  # A headline needs 30 examples, and 32 fill whole groups and batches.
_DEFAULT_BYTES = 7000
_DRAWN_FOR_EACH = 4  # The shorter ones are kept. The shortest of all would be fragments from one source.
# Candidates in the new language are slow to score.
_SHARE_CHOSEN_IN_TARGET = 1 / 2

_MIN_BYTES = 24  # About four English words. A shorter text is usually a label, not a sentence.
_COPYABLE = regex.compile(r"[\p{L}\p{M}]{4,}|\d+")
_MARKED = regex.compile(r'[?!"“”«»]')


def understanding_tasks(held_out: Iterable[Pair], count: int | None = None) -> list[LoadedTask]:
    """Return both tasks on `count` pairs, or none if the pairs cannot fill one group of candidates."""
    # They are sorted by length, so that length does not show which candidate is right.
    pairs = shortest_first(_suitable(held_out), _DRAWN_FOR_EACH * (_MAX_PAIRS if count is None else count))
    if count is None:
        totals = accumulate(len(pair.target.encode()) for pair in pairs[:_MAX_PAIRS])
        count = max(_MIN_PAIRS, sum(total <= _DEFAULT_BYTES for total in totals))
    pairs = pairs[:count]
    if len(pairs) < _CANDIDATES:
        return []
    chosen = pairs[: max(_MIN_PAIRS, int(count * _SHARE_CHOSEN_IN_TARGET))]
    return [_choosing("choose_pivot", _reversed(pairs)), _choosing("choose_target", chosen)]


def shortest_first(pairs: Iterable[Pair], drawn: int) -> list[Pair]:
    return sorted(islice(pairs, drawn), key=lambda pair: sum(map(len, pair)))


def is_sentence(pair: Pair) -> bool:
    return all(len(side.encode()) >= _MIN_BYTES and len(side.splitlines()) == 1 for side in pair)


def _suitable(pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Yield the pairs that only understanding can match."""
    seen: set[str] = set()  # A sentence with two translations would have two right candidates.
    for pair in pairs:
        # A name, a number or a question mark on both sides gives the answer away.
        pivot, target = (set(_COPYABLE.findall(side.casefold())) for side in pair)
        is_suitable = is_sentence(pair) and pivot.isdisjoint(target) and not all(map(_MARKED.search, pair))
        if is_suitable and seen.isdisjoint(pair):
            seen.update(pair)
            yield pair


def _reversed(pairs: Sequence[Pair]) -> list[tuple[str, str]]:
    return [(target, pivot) for pivot, target in pairs]


def _choosing(name: str, pairs: Sequence[tuple[str, str]]) -> LoadedTask:
    """The sentences of a group share their translations as candidates, which lets each be centred."""
    examples = []
    for first in range(0, len(pairs) - _CANDIDATES + 1, _CANDIDATES):
        sources, candidates = zip(*pairs[first : first + _CANDIDATES], strict=True)
        examples += [Example(f"{source}\n", candidates, index) for index, source in enumerate(sources)]
    return LoadedTask(name, "", tuple(examples), group=_CANDIDATES)
