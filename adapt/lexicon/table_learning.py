"""Learning the word tables from sentence pairs, a dictionary and text.

Words are reduced to their bases, so that the forms of a word share their evidence, and the bases are aligned.
A word's translations are its own links, smoothed with those of its base and with the dictionary.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np
import regex

from adapt.corpus import Corpus, Pair
from adapt.lexicon.align import align, pairs_to_align
from adapt.lexicon.inflection import Inflection, affix
from adapt.lexicon.one_way_table import MAX_PHRASE_WORDS, WordTable, cues
from adapt.lexicon.spelling import Spelling
from adapt.lexicon.tendencies import Tendencies
from adapt.lexicon.word_order import Links, WordOrder
from adapt.lexicon.words import WORD, count_matrix, count_words, fold, folded_words

# These limits keep time and memory the same however large the corpus is.
_MAX_TEXT_WORDS = 3_000_000
_MAX_SENTENCE_WORDS = 150
_WORDS_FOR_RULES = 30_000
_PAIRS_FOR_GRAMMAR = 12_000
_MAX_TRANSLATIONS = 6
_MAX_FORMS = 12
_MAX_AFFIXES = 500
_MAX_COMPANIONS = 30
_WORDS_FOR_SPELLING = 20_000

# These were chosen on held-out pairs in Kannada and Kinyarwanda, and on Samanantar.
_MIN_ASSOCIATION = 0.03
_DISCOUNT = 0.7  # This is taken off each count of links, because a single link is often wrong.
_DICTIONARY_LINKS = 5.0  # The dictionary counts as much as this many links.
_BASE_LINKS = 3.0  # For an inflected word, its base's translations count as much as this many links.
_COMMON_WORD = 300  # A translation that is more frequent than this gains nothing more.
_FILLER_SHARE = 0.004  # A word in this share of the entries, such as "to" in "to run", is not translated.
_FUNCTION_SHARE = 0.001  # A function word is at least this share of all words.
_MIN_FUNCTION_COUNT = 20
_VERY_FREQUENT_SHARE = 0.005  # Such a word is a function word even if it is always translated.
_FULL_LINK_RATE = 0.5  # The aligner misses links, so a word that is linked this often is always translated.

Weights = dict[str, Counter[str]]


class _Language:
    """One side of the pairs and of the dictionary, with the words of that language's text."""

    def __init__(self, sentences: Sequence[str], entries: Sequence[str], text: Iterable[str]) -> None:
        sentence_words = [WORD.findall(sentence) for sentence in sentences]
        written = Counter(itertools.chain(*sentence_words)) + count_words(text, _MAX_TEXT_WORDS)
        folded = {word: fold(word) for word in written}
        self.counts = Counter[str]()
        self.spellings: dict[str, str] = {}
        for word, count in written.most_common():
            self.counts[folded[word]] += count
            # Any word has a capital at the start of a sentence, so a name is one that nearly always has it.
            if folded[word] not in self.spellings or (word == folded[word] and 5 * count > self.counts[word]):
                self.spellings[folded[word]] = word
        self.sentences = [[folded[word] for word in words] for words in sentence_words]
        self.final_marks = [sentence.rstrip()[-1:] for sentence in sentences]
        self.entries = _without_fillers([folded_words(entry) for entry in entries])

        self.headwords = {entry for entry in self.entries if " " not in entry}
        known = self.headwords | {word for word, count in self.counts.items() if count > 1}
        self.inflection = Inflection.learn([w for w, _ in self.counts.most_common(_WORDS_FOR_RULES)], known)
        self.bases: dict[str, str] = {}
        for word in sorted(self.counts, key=len):
            bases = [] if word in self.headwords else self.inflection.bases(word, known)
            base = next((base for base in bases if base in self.headwords), bases[0] if bases else word)
            self.bases[word] = self.bases.get(base, base)
        self.base_counts = Counter[str]()
        for word, base in self.bases.items():
            self.base_counts[base] += self.counts[word]

    def forms(self) -> dict[str, dict[str, float]]:
        forms: Weights = defaultdict(Counter)
        for word, base in self.bases.items():
            forms[base][self.spellings[word]] = self.counts[word]
        return {base: dict(counts.most_common(_MAX_FORMS)) for base, counts in forms.items()}


def learn_tables(corpus: Corpus) -> tuple[WordTable, WordTable]:
    """Return the table into the pivot language, and the table into the target language."""
    pairs = list(map(Pair._make, pairs_to_align(corpus.train_pairs())))
    entries = list(corpus.dictionary())
    pivot = _Language([p.pivot for p in pairs], [e.pivot for e in entries], corpus.train("replay"))
    target = _Language([p.target for p in pairs], [e.target for e in entries], corpus.train("target"))
    links = _link_words(pivot, target)
    reverse_links = [sorted((right, left) for left, right in each) for each in links]
    return _learn_table(target, pivot, reverse_links), _learn_table(pivot, target, links)


def _without_fillers(entries: Sequence[list[str]]) -> list[str]:
    counts = Counter(word for words in entries if len(words) > 1 for word in words)
    fillers = {word for word, count in counts.items() if count > max(_FILLER_SHARE * len(entries), 10)}
    trimmed = []
    for words in entries:
        kept = [position for position, word in enumerate(words) if word not in fillers]
        trimmed.append(" ".join(words[kept[0] : kept[-1] + 1] if kept else words))
    return trimmed


def _link_words(left: _Language, right: _Language) -> list[Links]:
    """Link the words in each pair that are each other's best match."""
    if not any(map(all, zip(left.sentences, right.sentences, strict=True))):
        return [[] for _ in left.sentences]
    rows, matrices = [], []
    for language in (left, right):
        numbers = {base: number for number, base in enumerate(language.base_counts)}
        sentences = (words[:_MAX_SENTENCE_WORDS] for words in language.sentences)
        rows.append([[numbers[language.bases[word]] for word in words] for words in sentences])
        matrices.append(count_matrix(rows[-1], len(numbers)))
    counts = align(*matrices).tocoo()
    scores = counts.data / np.sqrt(
        (matrices[0].sum(0)[counts.row] + 1) * (matrices[1].sum(0)[counts.col] + 1)
    )
    strong = scores > _MIN_ASSOCIATION
    width = counts.shape[1]
    # The keys are in order. The last one is larger than any other, so that every search finds a key.
    keys = np.append((counts.row.astype(np.int64) * width + counts.col)[strong], np.iinfo(np.int64).max)
    scores = np.append(scores[strong], 0)

    links: list[Links] = []
    for first, second in zip(*rows, strict=True):
        if not (first and second):
            links.append([])
            continue
        wanted = np.add.outer(np.array(first) * width, second)
        found = keys.searchsorted(wanted)
        # Between equal words, the one at a similar place in its sentence wins.
        apart = np.subtract.outer(np.arange(len(first)) / len(first), np.arange(len(second)) / len(second))
        grid = scores[found] * (keys[found] == wanted) * (1 - np.abs(apart) / 2)
        links.append(_best_links(grid))
    return links


def _best_links(scores: np.ndarray) -> Links:
    """Link the best match, then the best among the words that are left, and so on (Melamed, 2000)."""
    rows, columns = scores.nonzero()
    order = np.argsort(-scores[rows, columns], kind="stable")
    links: dict[int, int] = {}
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in links and column not in links.values():
            links[row] = column
    return sorted(links.items())


def _learn_table(source: _Language, output: _Language, links: Sequence[Links]) -> WordTable:
    sentences = list(zip(source.sentences, output.sentences, links, strict=True))
    linked = Counter((words[i], outputs[j]) for words, outputs, each in sentences for i, j in each)
    sample = sentences[:: 1 + len(sentences) // _PAIRS_FOR_GRAMMAR]
    output_function_words = _function_words(output, Counter({(b, a): n for (a, b), n in linked.items()}))
    affixes = (
        (cues(words, i), affix(outputs[j], output.bases[outputs[j]]))
        for words, outputs, each in sample
        for i, j in each
    )
    common_words = [word for word, _ in output.counts.most_common(_WORDS_FOR_SPELLING)]
    return WordTable(
        translations=_translations(source, output, linked),
        function_words=_function_words(source, linked),
        forms=output.forms(),
        affixes=Tendencies.learn(affixes, _MAX_AFFIXES),
        companions=Tendencies.learn(_companions(sample, output_function_words), _MAX_COMPANIONS),
        final_marks=_final_marks(source, output),
        inflection=source.inflection,
        spelling=Spelling.learn(_possible_spellings(source, output, linked), common_words),
        order=WordOrder.learn((words, each) for words, _, each in sample),
    )


def _translations(
    source: _Language, output: _Language, linked: Counter[tuple[str, str]]
) -> dict[str, dict[str, float]]:
    by_word: Weights = defaultdict(Counter)
    by_base: Weights = defaultdict(Counter)
    for (word, translation), count in linked.items():
        by_word[word][output.bases[translation]] += count
        by_base[source.bases[word]][output.bases[translation]] += count
    from_dictionary = _dictionary_weights(source, output)
    table = {
        base: _smoothed(by_base.get(base, {}), from_dictionary.get(base, {}), _DICTIONARY_LINKS)
        for base in {**by_base, **from_dictionary}
    }
    for word, counts in by_word.items():
        if source.bases[word] != word or word not in from_dictionary:
            table[word] = _smoothed(counts, table[source.bases[word]], _BASE_LINKS)
    return table


def _dictionary_weights(source: _Language, output: _Language) -> dict[str, dict[str, float]]:
    """Weigh each headword's translations: the common, short and unambiguous ones count most."""
    senses = Counter(output.entries)
    weights: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for entry, translation in zip(source.entries, output.entries, strict=True):
        words = translation.split()
        if entry and words and entry.count(" ") < MAX_PHRASE_WORDS and len(words) <= MAX_PHRASE_WORDS:
            frequency = min(output.base_counts.get(word, 0) for word in words)
            weight = (
                (min(frequency, _COMMON_WORD) + 0.3) ** 0.6 / senses[translation] ** 0.7 / len(words) ** 2.5
            )
            weights[entry][translation] += weight
    # A dictionary may list an inflected form, such as "running", with only its rare senses.
    for entry in sorted(weights, key=len):
        for base in source.inflection.bases(entry, weights)[:1]:
            for translation, weight in list(weights[base].items()):
                weights[entry][translation] += weight / 2
    return weights


def _smoothed(
    counts: Mapping[str, float], prior: Mapping[str, float], prior_count: float
) -> dict[str, float]:
    """Return the most likely translations, when the prior counts as much as `prior_count` links."""
    weights = {translation: count - _DISCOUNT for translation, count in counts.items()}
    prior_total = sum(prior.values())
    for translation, weight in prior.items():
        weights[translation] = weights.get(translation, 0) + prior_count * weight / prior_total
    best = sorted(weights, key=weights.__getitem__, reverse=True)[:_MAX_TRANSLATIONS]
    total = sum(weights[translation] for translation in best)
    return {translation: max(round(weights[translation] / total, 3), 0.001) for translation in best}


def _function_words(source: _Language, linked: Counter[tuple[str, str]]) -> dict[str, float]:
    counts = Counter(itertools.chain.from_iterable(source.sentences))
    link_counts = Counter[str]()
    for (word, _), count in linked.items():
        link_counts[word] += count
    total = counts.total()
    least = max(_FUNCTION_SHARE * total, _MIN_FUNCTION_COUNT)
    rates = {word: link_counts[word] / n / _FULL_LINK_RATE for word, n in counts.items() if n >= least}
    return {
        word: min(round(rate, 2), 1)
        for word, rate in rates.items()
        if rate < 1 or counts[word] > _VERY_FREQUENT_SHARE * total
    }


def _companions(
    sentences: Iterable[tuple[list[str], list[str], Links]], function_words: Container[str]
) -> Iterator[tuple[list[str], str]]:
    """Yield the cues of each linked word, and the unlinked function words next to its translation."""
    for words, outputs, links in sentences:
        unlinked = {j: word for j, word in enumerate(outputs) if word in function_words}
        for _, j in links:
            unlinked.pop(j, None)
        for i, j in links:
            before = unlinked.pop(j - 1, "")
            pattern = f"{unlinked.pop(j - 2, '') if before else ''} {before} _"
            yield [*cues(words, i), f"={outputs[j]}"], pattern.strip()


def _final_marks(source: _Language, output: _Language) -> dict[str, str]:
    """Return the marks that end a sentence and usually become another mark, as "." becomes "।"."""
    counts = Counter(source.final_marks)
    pairs = Counter(zip(source.final_marks, output.final_marks, strict=True))
    return {
        mark: other
        for (mark, other), count in pairs.items()
        if mark != other and count > max(counts[mark] / 2, 10) and regex.fullmatch(r"\p{P}{2}", mark + other)
    }


def _possible_spellings(
    source: _Language, output: _Language, linked: Counter[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Return linked words, the likely names first. There are none if the languages share their script."""
    letters, other_letters = (Counter("".join(itertools.chain(*side.sentences))) for side in (source, output))
    if 2 * (letters & other_letters).total() > min(letters.total(), other_letters.total()):
        return []
    # A text also quotes words in the other script, and those need no spelling.
    own = set(letters - other_letters)

    def doubt(pair: tuple[str, str]) -> tuple[bool, float]:
        word, translation = pair
        is_name = source.spellings[word] != word or output.spellings[translation] != translation
        return not is_name, -linked[pair] / max(source.counts[word], output.counts[translation])

    return sorted((pair for pair in linked if own.issuperset(pair[0]) and own.isdisjoint(pair[1])), key=doubt)
