"""Measures of what a model understands of the new language. They read held-out text and need no labels.

The loss on text cannot show understanding, since counts of the corpus lower it too. So each measure here
compares two readings by the same model: words in their order and shuffled, or a translation after its own
source and after another.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from adapt.corpus import Corpus, Pair
from adapt.lexicon.words import fold, folded_words
from adapt.model.loading import context_length
from adapt.model.scoring import SHORT_WINDOW, FrozenModel, Window, batched_windows, windows
from adapt.tokenizer import TextTokenizer

# Capitals and punctuation stay in place, because a model can follow them without knowing the language.
# A longer run of letters is a phrase in a script that has no spaces between words.
_MOVABLE_WORD = regex.compile(r"[\p{Ll}\p{Lo}\p{Lm}\p{M}\u200c\u200d]{1,20}")
_MIN_MOVABLE_SHARE = 0.25  # The share of the text's characters that must be in such words.

_MAX_TESTED, _MIN_TESTED_PAIRS = 64, 16
_EXAMPLE_ENTRIES = 2
_SEARCHED_BYTES = 200_000  # How much held-out text is searched for the dictionary's words.


def word_order_gain(
    model: FrozenModel, tokenizer: TextTokenizer, texts: Sequence[str], seed: int
) -> float | None:
    """Return how much the loss rises when the words are shuffled, in nats for each shuffled word.

    A model that only spells the language, or copies from earlier in the text, gains nearly nothing from the
    order. Returns None if spaces do not separate enough words.
    """
    generator = random.Random(seed)
    shuffled, moved = [], []
    for text in texts:
        words = text.split(" ")
        places = [place for place in range(1, len(words) - 1) if _MOVABLE_WORD.fullmatch(words[place])]
        movable = [words[place] for place in places]
        for place, word in zip(places, generator.sample(movable, len(movable)), strict=True):
            words[place] = word
        shuffled.append(" ".join(words))
        moved += movable
    if sum(map(len, moved)) <= _MIN_MOVABLE_SHARE * sum(map(len, texts)):
        return None
    before, after = (token_losses(model, tokenizer, each).sum() for each in (texts, shuffled))
    return (after - before).item() / len(moved)


def token_losses(model: FrozenModel, tokenizer: TextTokenizer, texts: Sequence[str]) -> Tensor:
    """Return the loss of each token of the texts, in order."""
    length = window_length(model.packed.config)
    parts = (part for ids in tokenizer.encode(texts) for part in windows(ids, tokenizer.start_id, length))
    return torch.cat([_target_losses(model, part) for part in parts])


def begins_token(texts: Sequence[str], base: TextTokenizer, extended: TextTokenizer) -> Tensor:
    """For each of the base's tokens of the texts, tell whether one of `extended` begins at the same byte."""

    def offsets(tokenizer: TextTokenizer, ids: list[int]) -> np.ndarray:
        return np.cumsum([0, *(len(tokenizer.bytes_of(token)) for token in ids)])[:-1]

    encodings = zip(base.encode(texts), extended.encode(texts), strict=True)
    found = [np.isin(offsets(base, old), offsets(extended, new)) for old, new in encodings]
    return torch.from_numpy(np.concatenate(found))


@dataclass(frozen=True)
class TranslationTest:
    """Translations on which two models are compared, whatever their tokenizers."""

    pairs: list[Pair]
    examples: Sequence[Pair] = ()
    """Shown before each pair, because a single word does not tell a model that a translation follows."""
    withheld_words: frozenset[str] = frozenset()
    """Headwords whose entries an initialiser must not read, if its result is to be tested."""

    @classmethod
    def of(cls, corpus: Corpus, seed: int) -> "TranslationTest":
        """Take the held-out sentence pairs or, if they are too few, dictionary entries."""
        pairs = corpus.held_out_pairs()[:_MAX_TESTED]
        if len(pairs) >= _MIN_TESTED_PAIRS:
            return cls(pairs)
        return max(cls(pairs), cls._of_dictionary(corpus, seed), key=lambda test: len(test.pairs))

    @classmethod
    def _of_dictionary(cls, corpus: Corpus, seed: int) -> "TranslationTest":
        """Test words of the held-out text, and withhold the same share of them as the dictionary lacks.

        With none withheld, the test would credit a dictionary for words that it lacks. With all withheld,
        it would give no credit for those that it has.
        """
        words = folded_words(" ".join(corpus.held_out("target", _SEARCHED_BYTES)))
        vocabulary = set(words)
        entries: dict[str, Pair] = {}
        for entry in corpus.dictionary():
            if fold(entry.target) in vocabulary:
                entries.setdefault(fold(entry.target), entry)
        if not entries:
            return cls([])
        # Drawing from the running text favours common words, as understanding the text does.
        known = [word for word in words if word in entries]
        drawn = [entries[word] for word in dict.fromkeys(random.Random(seed).sample(known, len(known)))]
        examples, tested = drawn[:_EXAMPLE_ENTRIES], drawn[_EXAMPLE_ENTRIES:][:_MAX_TESTED]
        coverage = len(known) / len(words)
        withheld = tested[round(coverage * len(tested)) :]
        return cls(tested, examples, frozenset(fold(entry.target) for entry in withheld))

    def gains(self, model: FrozenModel, tokenizer: TextTokenizer) -> list[float]:
        """For each translation, return how much lower its loss is after its own source than after another."""
        length = window_length(model.packed.config)
        # A word after a space has the tokens that it has in running text. Without one it has others.
        examples = "".join(f" {example.target} = {example.pivot}\n" for example in self.examples)

        def loss(source: str, translation: str) -> float:
            prompt, answer = tokenizer.encode([f"{examples} {source} =", f" {translation}"])
            answer = answer[: length // 2]
            prompt = prompt[len(answer) - length :]
            window = Window([tokenizer.start_id, *prompt, *answer[:-1]], answer)
            return _target_losses(model, window).sum().item()

        return [
            loss(self.pairs[index - 1].target, pair.pivot) - loss(pair.target, pair.pivot)
            for index, pair in enumerate(self.pairs)
        ]


def is_clearly_higher(gains: Sequence[float], others: Sequence[float]) -> bool:
    """Tell whether the mean of the paired differences is more than two standard errors above zero."""
    differences = np.subtract(gains, others)
    if len(differences) < 2:
        return False
    return bool(differences.mean() > 2 * differences.std(ddof=1) / math.sqrt(len(differences)))


def _target_losses(model: FrozenModel, window: Window) -> Tensor:
    [(_, batch)] = batched_windows([window], padding=0, batch_tokens=SHORT_WINDOW)
    with model.autocast():
        return model.packed(batch.to(model.device)).per_token.float().cpu()


def window_length(config: PreTrainedConfig) -> int:
    """Return the length of the sequences in which text is scored before training."""
    return min(SHORT_WINDOW, context_length(config) or SHORT_WINDOW)
