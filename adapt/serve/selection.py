"""Choosing the sentences whose translations would teach a model the most.

A sentence is worth the frequency of its words that no translation covers, divided by its length, as in Eck,
Vogel and Waibel (2005), "Low Cost Portability for Statistical Machine Translation based on N-gram Frequency
and TF-IDF". Each choice covers its words, so the next one teaches others. The model drafts only a shortlist,
where a sentence's worth is also multiplied by how unsure the draft is.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from adapt.lexicon.words import folded_words
from adapt.translation.translator import Draft

# These two are chosen by judgement, not measured. Drafting is the slow part, so the shortlist is short.
_SHORTLIST_FACTOR = 3
# Reading a row and moving on costs a reviewer about as much as this many words.
_ROW_COST = 5


def choose_sentences(
    sentences: Sequence[str],
    translated: Iterable[str],
    count: int,
    draft: Callable[[Sequence[str]], Sequence[Draft]],
) -> dict[str, Draft]:
    """Return up to `count` sentences with their drafts, the most useful first.

    `translated` is the text in the same language that already has a translation.
    """
    frequencies = Counter(word for sentence in sentences for word in folded_words(sentence))
    for text in translated:
        for word in folded_words(text):
            frequencies.pop(word, None)
    shortlist = _cover(dict.fromkeys(sentences, 1.0), frequencies, count * _SHORTLIST_FACTOR)
    drafts = dict(zip(shortlist, draft(shortlist), strict=True))
    doubts = {sentence: 1 - math.exp(each.log_probability) for sentence, each in drafts.items()}
    return {sentence: drafts[sentence] for sentence in _cover(doubts, frequencies, count)}


def _cover(weights: Mapping[str, float], frequencies: Mapping[str, int], count: int) -> list[str]:
    """Choose greedily. A sentence's worth can only fall, so it is computed again only when it is on top."""
    uncovered = dict(frequencies)

    def worth(sentence: str) -> float:
        words = folded_words(sentence)
        # A word counts for its other occurrences, so that a typing mistake or a rare name is worth nothing.
        gain = sum(uncovered.get(word, 1) - 1 for word in set(words))
        # Where no word is left to teach, the weight alone decides.
        return weights[sentence] * (1 + gain / (len(words) + _ROW_COST))

    heap = [(-worth(sentence), number, sentence) for number, sentence in enumerate(weights)]
    heapq.heapify(heap)
    chosen: list[str] = []
    while heap and len(chosen) < count:
        bound, number, sentence = heapq.heappop(heap)
        if worth(sentence) < -bound:
            heapq.heappush(heap, (-worth(sentence), number, sentence))
            continue
        chosen.append(sentence)
        for word in folded_words(sentence):
            uncovered.pop(word, None)
    return chosen
