"""The measures of understanding, on a toy model before and after it has learnt a toy language."""

import random

import pytest
import torch

from adapt import tokenizer
from adapt.corpus import Corpus, Pair
from adapt.embeddings.comprehension import TranslationTest, begins_token, is_clearly_higher, word_order_gain
from adapt.model.scoring import FrozenModel
from tests.tiny_models import tiny_model

WORDS = ["ka", "lu", "mi", "no", "pe", "ri", "su", "vo"]
SENTENCES = [" ".join(WORDS[first:] + WORDS[:first]) for first in range(len(WORDS))]
PAIRS = [Pair(str(number), word) for number, word in enumerate(WORDS)]


def taught(vocabulary, texts):
    model = tiny_model(tied=False)
    rows = [torch.tensor([vocabulary.start_id, *ids]) for ids in vocabulary.encode(texts)]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(80):
        batch = labels[torch.randint(len(labels), (32,))]
        model(batch.clamp(min=0), labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return FrozenModel(model, precision="fp32")


def test_word_order_helps_a_model_that_knows_the_grammar_and_not_one_that_only_spells(tiny_base):
    vocabulary, generator = tokenizer.load(tiny_base), random.Random(0)
    jumbled = [" ".join(generator.choices(WORDS, k=8)) for _ in range(3000)]
    knows, spells = (
        word_order_gain(taught(vocabulary, texts), vocabulary, SENTENCES, seed=0)
        for texts in (SENTENCES, jumbled)
    )
    assert knows > 3 and abs(spells) < 0.5


def test_text_without_spaces_has_no_word_order_to_measure(tiny_base):
    texts = ["今天下雨了。我们留在家里。", "ก " + "วันนี้ฝนตกหนักมากเราจึงอยู่บ้าน " * 3]
    assert word_order_gain(FrozenModel(tiny_model()), tokenizer.load(tiny_base), texts, seed=0) is None


def test_only_the_first_piece_of_a_new_token_begins_it(finished, tiny_base):
    folder = finished.output / "tokenizer"
    texts = Corpus(finished.output / "corpus").held_out("target")
    pieces, extended = tokenizer.base_pieces(tiny_base, folder), tokenizer.load(folder)
    tokens = [token for ids in extended.encode(texts) for token in ids]
    expected = [place == 0 for token in tokens for place in range(len(pieces[token]))]
    assert begins_token(texts, tokenizer.load(tiny_base), extended).tolist() == expected
    assert not all(expected)


def test_a_model_that_knows_the_translations_scores_clearly_higher(tiny_base):
    vocabulary, test = tokenizer.load(tiny_base), TranslationTest(PAIRS)
    knows, guesses = (
        test.gains(taught(vocabulary, lines), vocabulary)
        for lines in (
            [f" {pair.target} = {pair.pivot}" for pair in PAIRS],
            [f" {word} = {pair.pivot}" for word in WORDS for pair in PAIRS],
        )
    )
    assert is_clearly_higher(knows, guesses) and not is_clearly_higher(guesses, knows)


@pytest.mark.parametrize("gains", [[], [9], [3, -2, 3, -2]])
def test_too_few_or_too_uneven_gains_are_not_clearly_higher(gains):
    assert not is_clearly_higher(gains, [0] * len(gains))


def test_a_dictionary_is_tested_on_words_of_the_text_and_loses_as_many_as_it_lacks(tmp_path):
    corpus = Corpus(tmp_path)
    corpus.write_held_out("target", [(0, b"Ka lu mi no pe ri, su su vo vo vo vo.")])
    corpus.write_pairs("dictionary", [*PAIRS[:6], Pair("9", "absent")])
    test = TranslationTest.of(corpus, seed=0)
    assert sorted([*test.examples, *test.pairs]) == PAIRS[:6]
    assert test.withheld_words == {pair.target for pair in test.pairs[2:]} and len(test.pairs) == 4

    corpus.write_pairs("held_out", PAIRS * 2)
    assert TranslationTest.of(corpus, seed=0) == TranslationTest(PAIRS * 2)
