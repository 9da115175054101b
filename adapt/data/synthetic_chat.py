"""`data.synthetic_chat`: conversations for a team that has none, made from its corpus.

Sentence pairs and the dictionary become requests to translate, which teach meaning. A sentence of the target
text is answered by the one after it. That is no helpful answer, but it teaches a model to keep to the
language of the question, and to stop. The instruction-tuned model adds conversations of its own as replay.
"""

import heapq
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path
from typing import TypeVar

import regex

from adapt.console import log
from adapt.corpus import Corpus, Pair
from adapt.data.chat_replay import write_chat_replay
from adapt.data.chat_template import ChatTemplate, Conversation, Rejected, asking
from adapt.recipe import SyntheticChat
from adapt.recipe.languages import count_scripts

Item = TypeVar("Item")
Exchanges = list[Conversation]
"""Each a question with its answer."""

# Judgements. Half of the exchanges keep to the language, since every translation leaves it or comes into it.
_REPLAY_SHARE = 1 / 3  # Of the tokens.
_WEIGHTS = {"continuations": 3, "translations": 2, "words": 1}
_ENOUGH_CONVERSATIONS = 500  # So many real ones teach the language of the answer better than continuations.
# Several exchanges share the template's opening, and show that the language may change from turn to turn.
_MOST_EXCHANGES, _MOST_TOKENS = 3, 256
_LEAST_EXCHANGE_TOKENS = 10
_HELD_OUT_SHARE = 0.05
_MOST_TEXT_BYTES = 30_000_000
_SENTENCE_CHARACTERS = range(15, 200)

# The rest of a line with no sentence mark gives an empty text, and is not searched again from each letter.
_SENTENCE = regex.compile(r"(\S.*?(?:\p{Sentence_Terminal}(?!\S)|[。！？།។៕።]))|\S.*")
_QUESTION_MARKS = tuple("?？؟፧")
_QUOTES = regex.compile(r'["“”„«»]')  # A sentence from within a quotation has one without the other.

_TRANSLATE = (
    "Translate into {language}: {text}",
    "Translate this into {language}.\n\n{text}",
    'How do you say "{text}" in {language}?',
    "{text}\n\nWrite that in {language}.",
)
_TRANSLATE_WORD = (
    'What does "{text}" mean in {language}?',
    'What is the {language} word for "{text}"?',
    "Translate into {language}: {text}",
)


@dataclass(frozen=True)
class Synthesizer:
    settings: SyntheticChat
    pivot: str
    target: str | None
    """The languages' English names. Where a recipe has several, that of a pair is not known."""
    source: Path | None
    """The instruction-tuned model that writes replay."""
    seed: int
    precision: str = "auto"

    def train(self, template: ChatTemplate, corpus: Corpus, given: int) -> list[Conversation]:
        """Those to train on, beside the user's `given` number of conversations."""
        stride = 1 + corpus.statistics()["target"]["train"]["bytes"] // _MOST_TEXT_BYTES
        texts = islice(corpus.train("target"), 0, None, stride) if given < _ENOUGH_CONVERSATIONS else ()
        replay_tokens = round(_REPLAY_SHARE * self.settings.tokens) if self.source else 0
        tokens = self.settings.tokens - replay_tokens
        kinds = self._exchanges(texts, corpus.train_pairs(), corpus.dictionary(), tokens)
        if not (kinds["continuations"] or given):
            log.warning(
                "No document of the target text has two sentences in a row, so nothing teaches the model to "
                "answer in its language. Add running text, or conversations in `data.chat`."
            )
        made = list(self._conversations(template, kinds, tokens))
        written = self.source and write_chat_replay(self.source, replay_tokens, self.seed, self.precision)
        replay = [conversation for conversation in written or () if _length(template, conversation)]
        log.info("Made %d conversations from the corpus, and %d as replay.", len(made), len(replay))
        return made + replay

    def held_out(self, template: ChatTemplate, corpus: Corpus) -> list[Conversation]:
        """From the corpus's held-out split, since the stages on text have seen all the rest."""
        tokens = round(_HELD_OUT_SHARE * self.settings.tokens)
        kinds = self._exchanges(corpus.held_out("target"), corpus.held_out_pairs(), (), tokens)
        return list(self._conversations(template, kinds, tokens))

    def _exchanges(
        self, texts: Iterable[str], pairs: Iterable[Pair], words: Iterable[Pair], tokens: int
    ) -> dict[str, Exchanges]:
        """Of each kind, enough to fill the tokens alone."""
        rng, count = random.Random(self.seed), 1 + tokens // _LEAST_EXCHANGE_TOKENS
        pairs, words = _sample(pairs, count, rng), _sample(words, count, rng)
        return {
            "continuations": _continuations(texts, count, rng),
            "translations": [self._translation(pair, _TRANSLATE, rng) for pair in pairs],
            "words": [self._translation(pair, _TRANSLATE_WORD, rng) for pair in words],
        }

    def _translation(self, pair: Pair, wordings: Sequence[str], rng: random.Random) -> Conversation:
        """In either direction. The recipe's own requests, if it has any, take half of the turns."""
        language, own = self.pivot, self.settings.to_pivot
        text, answer = pair.target, pair.pivot
        if self.target and rng.random() < 0.5:
            language, own = self.target, self.settings.to_target
            text, answer = answer, text
        if own and rng.random() < 0.5:
            return _exchange(f"{rng.choice(own)} {text}", answer)
        return _exchange(rng.choice(wordings).format(language=language, text=text), answer)

    def _conversations(
        self, template: ChatTemplate, kinds: dict[str, Exchanges], tokens: int
    ) -> Iterator[Conversation]:
        """Join exchanges into conversations, until the tokens or the exchanges run out."""
        rng = random.Random(self.seed)
        pending = _interleaved(kinds, rng)
        while tokens > 0 and (drawn := list(islice(pending, rng.randint(1, _MOST_EXCHANGES)))):
            conversation: Conversation = []
            for exchange in drawn:
                if 0 < _length(template, conversation + exchange) <= _MOST_TOKENS:
                    conversation += exchange
            if conversation:
                tokens -= _length(template, conversation)
                yield conversation


def _continuations(texts: Iterable[str], count: int, rng: random.Random) -> Exchanges:
    """Sentences, each with the next as its answer. Every other one is a question, while those last."""
    neighbours = (pair for text in texts for pair in pairwise(_SENTENCE.findall(_QUOTES.sub("", text))))
    questions: list[tuple[str, str]] = []
    statements: list[tuple[str, str]] = []
    for first, second in neighbours:
        fits = len(first) in _SENTENCE_CHARACTERS and len(second) in _SENTENCE_CHARACTERS
        if fits and not second.endswith(_QUESTION_MARKS):
            (questions if first.endswith(_QUESTION_MARKS) else statements).append((first, second))
    in_turn = zip_longest(_sample(questions, count, rng), _sample(statements, count, rng))
    drawn = filter(None, chain.from_iterable(in_turn))
    # An answer with a word in another script would teach the very thing that is to be unlearnt.
    return [_exchange(first, second) for first, second in drawn if _scripts(second) <= _scripts(first)]


def _interleaved(kinds: dict[str, Exchanges], rng: random.Random) -> Iterator[Conversation]:
    """Draw from the kinds by their weights, and from each in its order."""
    left = {kind: exchanges[::-1] for kind, exchanges in kinds.items()}
    while available := [kind for kind in left if left[kind]]:
        (kind,) = rng.choices(available, [_WEIGHTS[kind] for kind in available])
        yield left[kind].pop()


def _sample(items: Iterable[Item], count: int, rng: random.Random) -> list[Item]:
    """Up to `count` of them, in random order, without holding them all."""
    return heapq.nsmallest(count, items, key=lambda _: rng.random())


def _length(template: ChatTemplate, conversation: Conversation) -> int:
    """In tokens, or 0 if the template rejects it, as it does text that spells a control token."""
    try:
        return len(template.encode(conversation)[0])
    except Rejected:
        return 0


def _exchange(question: str, answer: str) -> Conversation:
    return [*asking(question), {"role": "assistant", "content": answer}]


def _scripts(text: str) -> set[str]:
    return set(count_scripts(Counter(text)))
