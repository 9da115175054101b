"""Spelling a word in another script, learned from the names and loanwords in the sentence pairs.

Each letter is written as up to two letters of the other script. Expectation maximisation finds which, and at
the same time finds the word pairs that are spellings of each other, not translations (Sajjad et al., "A
Statistical Model for Unsupervised and Semi-supervised Transliteration Mining", 2012).
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MAX_LETTERS = 14
_MAX_WORDS = 6000
_EM_ITERATIONS = 8
_MIN_EXAMPLES = 2


@dataclass
class Spelling:
    """What a letter is written as, in each of its contexts."""

    letters: dict[str, str]

    @classmethod
    def learn(cls, word_pairs: Sequence[tuple[str, str]]) -> "Spelling":
        """Learn from translations of single words. Only some of them need to be spellings."""
        usable = [
            (source, output)
            for source, output in word_pairs
            if max(len(source), len(output)) <= min(_MAX_LETTERS, 2 * len(source))
        ][:_MAX_WORDS]
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for source, pieces in _align_letters(usable) if usable else ():
            for position, piece in enumerate(pieces):
                for context in _contexts(source, position, "".join(pieces[:position])):
                    counts[context][piece] += 1
        best = {context: pieces.most_common(1)[0] for context, pieces in counts.items()}
        return cls({context: piece for context, (piece, count) in best.items() if count >= _MIN_EXAMPLES})

    def spell(self, word: str) -> str | None:
        """Return the word in the other script, or None if the table knows too few of its letters."""
        if 2 * sum(letter in self.letters for letter in word) <= len(word):
            return None
        written = ""
        for position in range(len(word)):
            contexts = _contexts(word, position, written)
            written += next((self.letters[each] for each in contexts if each in self.letters), "")
        return written or None


def _contexts(word: str, position: int, written: str) -> list[str]:
    """Return a letter with less and less of what was written before it and of the letters after it."""
    last, rest = written[-1:], word[position : position + 3].ljust(3)
    return [f"{last}<{rest}", f"{last}<{rest[:2]}", f"{last}<{rest[0]}", rest[:2], rest[0]]


def _align_letters(word_pairs: Sequence[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    """Return the source words that are spelled by their outputs, with the piece that each letter became."""
    sources, outputs = zip(*word_pairs, strict=True)
    rows, size = np.arange(len(sources)), _MAX_LETTERS
    source_ends, output_ends = np.array([*map(len, sources)]), np.array([*map(len, outputs)])
    # letters[word, i] is a source letter, and pieces[word, n, j] is the n output letters from position j.
    letters = _numbered([word[i : i + 1] for word in sources for i in range(size)]).reshape(-1, size, 1, 1)
    pieces = _numbered([word[j : j + n] for word in outputs for n in range(3) for j in range(size + 1)])
    pieces = pieces.reshape(-1, 1, 3, size + 1)
    shape = letters.max() + 1, pieces.max() + 1
    cells = letters * shape[1] + pieces
    frequencies = Counter("".join(outputs))
    total = frequencies.total()
    by_chance = np.array([np.prod([frequencies[letter] / total for letter in word]) for word in outputs])

    table = np.full(shape, 1 / len(frequencies))
    for _ in range(_EM_ITERATIONS):
        steps = table.ravel()[cells]
        forward, backward = np.zeros((2, len(rows), size + 1, size + 3))
        forward[:, 0, 0] = backward[rows, source_ends, output_ends] = 1
        for i in range(size):
            back = size - 1 - i
            for n in range(3):
                forward[:, i + 1, n : n + size + 1] += forward[:, i, :-2] * steps[:, i, n]
                backward[:, back, :-2] += backward[:, back + 1, n : n + size + 1] * steps[:, back, n]
        likelihood = backward[:, 0, 0]
        for n in range(3):
            steps[:, :, n] *= forward[:, :-1, :-2] * backward[:, 1:, n : n + size + 1]
        steps /= (likelihood + by_chance)[:, None, None, None]
        counts = np.bincount(cells.ravel(), steps.ravel(), table.size).reshape(shape)
        table = counts / (counts.sum(1, keepdims=True) + 1)

    aligned = []
    for row in np.flatnonzero(likelihood > 10 * by_chance):
        written, start = [], 0
        for i in range(source_ends[row]):
            length = steps[row, i, :, start].argmax()
            written.append(outputs[row][start : start + length])
            start += length
        aligned.append((sources[row], written))
    return aligned


def _numbered(texts: Sequence[str]) -> np.ndarray:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(text, len(numbers)) for text in texts])
