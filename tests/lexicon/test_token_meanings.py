"""Translations of tokens, in a made-up language whose every word is known."""

import random
import sys
from collections import defaultdict

import numpy as np
import pytest
from scipy.sparse import csr_array
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from adapt.corpus import Corpus, Pair
from adapt.lexicon import align, token_meanings
from adapt.tokenizer import TextTokenizer
from tests.projects import finish, start

MEANINGS = {"kumbo": "river", "tavira": "house", "selun": "bread", "mopa": "teacher", "rigat": "India"}
SUFFIX, PREFIX = "ni", "ba"


def tokenizer_of(pieces):
    """It takes the longest pieces that it has, and else single bytes."""
    pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    whole = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelt = [whole.pre_tokenize_str(piece)[0][0] for piece in pieces]
    scores = [(byte, -9.0) for byte in sorted(pre_tokenizer.alphabet())] + [(piece, -1.0) for piece in spelt]
    backend = Tokenizer(models.Unigram(scores))
    backend.pre_tokenizer, backend.decoder = pre_tokenizer, decoders.ByteLevel()
    return TextTokenizer(backend)


BASE = tokenizer_of([f" {word}" for word in (*MEANINGS.values(), "the", "kind", "of", "volcan")])
NEW = tokenizer_of([*(f" {word}" for word in MEANINGS), *MEANINGS, SUFFIX, f" {PREFIX}", " Kumbo", " tavir"])


def translations(folder, pairs=(), dictionary=(), text=""):
    corpus = Corpus(folder)
    corpus.write_pairs("train", pairs)
    corpus.write_pairs("dictionary", dictionary)
    corpus.write_train("target", 0, 0, [text.encode()])
    weights = token_meanings.translate_tokens(corpus, NEW, BASE).toarray()

    def translation(piece):
        ((token,),) = NEW.encode([piece])
        return BASE.bytes_of(weights[token].argmax()).decode().strip(), weights[token].max()

    return translation


def sentences(count):
    rng = random.Random(0)
    for _ in range(count):
        words = rng.sample(list(MEANINGS), 3)
        english = "The " + " ".join(MEANINGS[word] for word in reversed(words)) + "."
        yield Pair(english, " ".join(word + rng.choice(["", SUFFIX]) for word in words))


def test_pairs_translate_each_stem_and_leave_a_suffix_unsure(tmp_path):
    translation = translations(tmp_path, pairs=sentences(100))
    for word, meaning in MEANINGS.items():
        found, weight = translation(f" {word}")
        assert found == meaning
        assert weight > 2 * translation(SUFFIX)[1]


def test_too_many_pairs_are_sampled_from_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(align, "_MAX_LINKS", 100)
    pairs = [Pair(meaning, word) for word, meaning in MEANINGS.items() for _ in range(40)]
    translation = translations(tmp_path, pairs=pairs)
    assert [translation(f" {word}")[0] for word in MEANINGS] == list(MEANINGS.values())
    assert translation(" kumbo")[1] < 40 / (40 + token_meanings._PRIOR_COUNT) - 0.1


def test_long_pairs_add_to_what_short_ones_teach(tmp_path, monkeypatch):
    monkeypatch.setattr(align, "_MAX_LINKS", 50_000)
    verses = list(sentences(40))
    on_one_word = [Pair(f"{meaning} " * 900, f"{word} " * 900) for word, meaning in MEANINGS.items()]
    assert set(verses) <= set(align.pairs_to_align(on_one_word + verses))

    chapter = Pair(*map(" ".join, zip(*on_one_word[:3], strict=True)))
    monkeypatch.undo()
    translation = translations(tmp_path, pairs=[chapter])
    assert [translation(f" {word}")[0] for word in list(MEANINGS)[:3]] == ["river", "house", "bread"]


@pytest.mark.parametrize(
    ("headword", "word"),
    [("sa'e", "sa\u2019e"), ("café", "cafe\u0301"), ("ཉི་མ་", "ཉི་མ"), ("kumbo!", "kumbo")],
)
def test_a_headword_is_found_in_another_spelling_of_the_same_word(tmp_path, headword, word):
    corpus, tokenizer = Corpus(tmp_path), tokenizer_of([" \0"])
    corpus.write_pairs("dictionary", [Pair("river's", headword)])
    corpus.write_train("target", 0, 0, [f"{word} ".encode() * 9])
    weights = token_meanings.translate_tokens(corpus, tokenizer, BASE).toarray()
    ((river,),), (tokens,) = BASE.encode([" river"]), tokenizer.encode([word])
    assert weights[tokens[-1], river] > 0 and weights[tokens[0], river] > 0


@pytest.mark.parametrize(
    ("word", "piece", "meaning"),
    [
        pytest.param("kumboni", " kumbo", "river", id="before a suffix"),
        pytest.param("bakumboni", "kumbo", "river", id="after a prefix"),
        pytest.param("taviro", " tavir", "house", id="with another last letter"),
        pytest.param("Kumboni", " Kumbo", "river", id="with a capital"),
    ],
)
def test_a_dictionary_reaches_inflected_forms_through_their_stems(tmp_path, word, piece, meaning):
    dictionary = [Pair(meaning, word) for word, meaning in MEANINGS.items()]
    translation = translations(tmp_path, dictionary=dictionary, text=f"{word} " * 9)
    found, weight = translation(piece)
    assert (found, weight > 0.4) == (meaning, True)
    assert translation(SUFFIX)[1] == translation(f" {PREFIX}")[1] == 0


def test_glosses_of_several_words_or_tokens_and_headwords_of_several_words(tmp_path):
    dictionary = [
        Pair("a kind of bread", "selun"),
        Pair("bread", "selun"),
        Pair("volcanoes", "kumbo"),
        Pair("india", "rigat"),
        Pair("teacher", "ba mopa"),
        Pair("42", "tavira"),
    ]
    translation = translations(tmp_path, dictionary=dictionary)
    found = [translation(f" {word}")[0] for word in ("selun", "kumbo", "rigat", "mopa")]
    assert found == ["bread", "volcan", "India", "teacher"]
    assert translation(" tavira")[1] == 0


def test_pairs_without_a_word_translate_nothing(tmp_path):
    assert translations(tmp_path, pairs=[Pair("1", "kumbo")])(" kumbo")[1] == 0


def model_one(explained, given):
    """The textbook's loops, as the oracle for the arrays."""
    total = sum(map(len, explained))
    null = {x: align._NULL_WEIGHT * sum(xs.count(x) for xs in explained) / total for x in range(6)}
    probabilities = defaultdict(lambda: 0.01)
    for _ in range(align._EM_ITERATIONS):
        counts = np.zeros((6, 6))
        for xs, ys in zip(explained, given, strict=True):
            for x in xs:
                scores = [probabilities[x, y] / len(ys) for y in ys]
                np.add.at(counts[x], ys, np.divide(scores, sum(scores) + null[x]))
        probabilities = counts / (counts.sum(0) + 1)
    return counts


def test_the_alignment_is_the_agreement_of_model_one_in_both_directions():
    rng = random.Random(0)
    left, right = ([rng.choices(range(6), k=rng.randint(1, 5)) for _ in range(20)] for _ in range(2))
    bags = (
        csr_array([np.bincount(row, minlength=6).astype(float) for row in side]) for side in (left, right)
    )
    expected = np.sqrt(model_one(left, right) * model_one(right, left).T)
    np.testing.assert_allclose(align.align(*bags).toarray(), expected, rtol=1e-4)


def test_the_lexicon_does_not_import_torch():
    script = "import sys, adapt.lexicon.token_meanings; print(*sys.modules)"
    imported = finish(start(sys.executable, "-c", script))[0].split()
    assert "adapt.lexicon.stems" in imported and "torch" not in imported
