"""What a word is, and which spellings are the same word."""

import pytest

from adapt.lexicon.words import WORD, Vocabulary, fold, folded_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("'Nia sa'e foho,' ami dehan.", ["Nia", "sa'e", "foho", "ami", "dehan"]),
        ("\u202bکتاب\u202c \u200fمی\u200cروم", ["کتاب", "می\u200cروم"]),
        ("ཉི་མ་ ཟླ་བ།", ["ཉི་མ", "ཟླ་བ"]),
        ("ಹಾಲು-ಅನ್ನ 12", ["ಹಾಲು", "ಅನ್ನ"]),
    ],
)
def test_text_is_split_into_words(text, words):
    assert WORD.findall(text) == words
    assert folded_words(text) == [word.lower() for word in words]


@pytest.mark.parametrize(
    "spellings",
    [
        ("sa'e", "Sa\u2019e", "SA\u02bcE"),
        ("café", "cafe\u0301", "ca\u00adfé"),
        ("İyi", "iyi"),
        ("كتـاب", "كتاب"),
    ],
)
def test_spellings_of_one_word_have_one_number(spellings):
    vocabulary = Vocabulary(spellings)
    assert vocabulary.count([" ".join(spellings)]).toarray().tolist() == [[len(spellings)]]


@pytest.mark.parametrize("words", [("si", "sí"), ("ọkọ", "oko"), ("sae", "sa'e"), ("कल", "कुल"), ("ı", "i")])
def test_marks_tell_words_apart(words):
    assert len(set(map(fold, words))) == 2
