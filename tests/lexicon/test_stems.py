"""Finding a dictionary's headwords in the words of a made-up language."""

import itertools
import random
from collections import Counter

import pytest

from adapt.lexicon.stems import headword_shares
from tests.lexicon.test_token_meanings import tokenizer_of

ROOTS = ["".join(letters) for letters in itertools.product("kmst", "aeiu", ["lb", "ng", "rd"])]
NOUNS, VERBS = [f"{root}o" for root in ROOTS[::2]], [f"{root}u" for root in ROOTS[1::2]]
INFLECTED = [f"{noun}{ending}" for noun in NOUNS for ending in ("", "wazi", "ni")]
CONJUGATED = [f"{verb[:-1]}ife" for verb in VERBS]


def shares_of(piece, words, headwords):
    """The headwords that the piece spells, where the words' stems and endings are tokens."""
    pieces = {piece, "wazi", "ni", "ife", *(f" {stem}" for stem in [*NOUNS, *ROOTS[1::2]])}
    tokenizer = tokenizer_of(sorted(pieces))
    ((token,),) = tokenizer.encode([piece])
    row = headword_shares(Counter(words * 4), headwords, tokenizer).toarray()[token]
    return Counter({headword: share for headword, share in zip(headwords, row, strict=True) if share})


def test_an_ending_that_is_spelled_like_a_headword_does_not_take_its_meaning():
    as_ending, in_compound = (
        shares_of("wazi", words, [*NOUNS, "wazi"])["wazi"] for words in (INFLECTED, [f"{NOUNS[0]}wazi"])
    )
    assert in_compound > 0.9 > 0.15 > as_ending


def test_a_short_headword_is_found_before_a_known_ending_only():
    assert shares_of(" ox", [*INFLECTED, "oxwazi", "oxni"], [*NOUNS, "ox"])["ox"] > 0.8
    assert shares_of(" oxford", [*INFLECTED, "oxford", "Oxford", "OXFORD"], [*NOUNS, "ox"])["ox"] == 0


def test_the_ending_tells_which_headword_lost_its_last_letter():
    shares = shares_of(" pal", [*INFLECTED, *CONJUGATED, "palife"], [*NOUNS, *VERBS, "palu", "palo"])
    assert shares["palu"] > 0.6 > 0.2 > shares["palo"]


def test_the_longer_of_two_stems_wins():
    words = [*INFLECTED, *(f"{noun}zi" for noun in NOUNS), "bowazi"]
    shares = shares_of(" bowazi", words, [*NOUNS, "bo", "bowa"])
    assert shares["bowa"] > 4 * shares["bo"] > 0


@pytest.mark.parametrize(
    "words",
    [
        pytest.param([prefix + noun for prefix in ("aba", "umu") for noun in NOUNS], id="prefixes"),
        pytest.param([*INFLECTED, *(f"aba{word}" for word in INFLECTED[:3])], id="prefixes and endings"),
        pytest.param(["".join(random.Random(n).sample(NOUNS, 5)) for n in range(200)], id="no spaces"),
    ],
)
def test_stems_are_found_within_words_where_no_ending_explains_them(words):
    assert shares_of(NOUNS[0], words, NOUNS)[NOUNS[0]] > 0.5


def test_headwords_of_one_letter_are_found_as_whole_words():
    assert shares_of(" y", [*INFLECTED, "y"], [*NOUNS, "y"])["y"] > 0.9


def test_the_shares_are_the_same_in_a_script_of_several_bytes_to_a_letter():
    georgian = {letter: letter - ord("a") + ord("ა") for letter in range(ord("a"), ord("z") + 1)}
    pieces, words = [*(f" {noun}" for noun in NOUNS), "wazi", "ni"], [*INFLECTED, *NOUNS]
    tokenizers = tokenizer_of(pieces), tokenizer_of([piece.translate(georgian) for piece in pieces])
    latin, other = (
        headword_shares(
            Counter(word.translate(script) for word in words),
            [noun.translate(script) for noun in NOUNS],
            tokenizer,
        ).toarray()
        for script, tokenizer in zip(({}, georgian), tokenizers, strict=True)
    )
    assert latin.max() > 0.9
    assert other == pytest.approx(latin)
