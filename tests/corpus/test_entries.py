"""Dictionary entries as people write them."""

import pytest

from adapt.corpus import Pair
from adapt.corpus.entries import UnwrittenMarks, split_entry
from tests.corpus.translations import tsv


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("soma, somea; jifunza", ["soma", "somea", "jifunza"]),
        ("soma / -somea (applied)", ["soma", "somea"]),
        ("[v.] soma²", ["soma"]),
        ("soma1", ["soma"]),
        ("1. soma 2. jifunza kwa bidii", ["soma", "jifunza kwa bidii"]),
        ("\u202bکتاب، دفتر\u202c", ["کتاب", "دفتر"]),
        ("ཉི་མ་", ["ཉི་མ"]),
        ("sa'e", ["sa'e"]),
        ("(soma)", ["(soma)"]),
        ("miaka 1,000", ["miaka 1,000"]),
        ("Ndiyo, asante.", ["Ndiyo, asante."]),
        ("haba na haba hujaza kibaba, polepole", ["haba na haba hujaza kibaba, polepole"]),
    ],
)
def test_a_cell_gives_the_words_that_it_lists(cell, items):
    assert split_entry(Pair("read", cell)) == [("read", item) for item in items]
    assert split_entry(Pair(cell, "read")) == [(item, "read") for item in items]


@pytest.mark.parametrize(
    ("headwords", "text", "expected"),
    [
        pytest.param("كِتَاب جَبَل", "كتاب جبل", "كتاب جبل", id="vowel marks"),
        pytest.param("كِتَاب جَبَل", "كِتَاب جَبَل", "كِتَاب جَبَل", id="a text that has them"),
        pytest.param("вода́ ча́й", "вода чай", "вода чай", id="stress but not the breve"),
        pytest.param("ме́ѓа гора́", "меѓа гора", "меѓа гора", id="the same mark as part of a letter"),
        pytest.param("ọ̀rọ̀ ilé", "ọrọ ile", "ọrọ ile", id="tones but not the dots"),
        pytest.param("sí si", "sí si", "sí si", id="an accent that tells words apart"),
        pytest.param("bàla sàla là", "bala sala " * 30 + "la là", "bala sala là", id="in one word only"),
        pytest.param("कुल कृपा", "कल कपा", "कुल कृपा", id="vowel signs"),
    ],
)
def test_a_headword_loses_only_the_marks_that_the_text_lacks(headwords, text, expected):
    marks = UnwrittenMarks.of(headwords.split(), [text] * 100)
    assert " ".join(map(marks.remove_from, headwords.split())) == expected


def test_a_short_text_does_not_show_that_a_mark_is_left_out():
    assert UnwrittenMarks.of(["sí"], ["si si"]).remove_from("sí") == "sí"


def test_the_corpus_has_the_entries_as_the_text_spells_them(prepared, tmp_path):
    dictionary = tsv(tmp_path / "words.tsv", [("water (n.)", "вода́"), ("hand, arm", "рука́")])
    corpus = prepared(
        [f"вода и рука {number}" for number in range(60)], dictionary=dictionary, language="rus"
    )
    assert list(corpus.dictionary()) == [("water", "вода"), ("hand", "рука"), ("arm", "рука")]
