import numpy as np
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from adapt.corpus.characters import clip
from adapt.corpus.splits import MAX_HELD_OUT_BYTES, Split, choose_splits, cut_passages
from tests.corpus.texts import ENGLISH, RECIPES, sentences, size

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
awkward_text = st.lists(
    st.sampled_from(["ಕ್ಷಿ", "ಮ", "ಳೆ", "a", "e\u0301", "ก็", "👩\u200d🌾", " ", "\n"]), min_size=1
)


def splits_of(corpus):
    return set(corpus.train("target")), set(corpus.held_out("target"))


def held_out_share(corpus):
    train, held_out = map(size, splits_of(corpus))
    return held_out / (train + held_out)


def test_adding_reordering_or_regrouping_text_moves_no_document(prepared):
    old = [*sentences(400), *sentences(2, length=3000)]
    train, held_out = splits_of(prepared(old))
    later_train, later_held_out = splits_of(prepared(sentences(900, seed=1), old[::-2], old))
    assert train <= later_train
    assert held_out <= later_held_out
    assert not later_train & later_held_out


def test_a_line_that_becomes_boilerplate_moves_no_document(prepared):
    bodies = sentences(300)
    pages = [f"{body}\nfooter {number % 50}" for number, body in enumerate(bodies)]
    more = [f"{body}\nfooter {number % 50}" for number, body in enumerate(sentences(300, seed=1))]
    before = {page.partition("\n")[0] for page in prepared(pages).held_out("target")}
    assert before == set(prepared(pages, more).held_out("target")) & set(bodies)


def test_the_seed_chooses_the_split(prepared):
    texts = sentences(400)
    assert (
        splits_of(prepared(texts, seed=1)) == splits_of(prepared(texts, seed=1)) != splits_of(prepared(texts))
    )


def test_the_quick_start_sample_holds_out_about_five_percent(prepared):
    assert 0.02 < held_out_share(prepared(str(RECIPES / "quickstart" / "kannada"))) < 0.1


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("seed", range(4))
def test_a_handful_of_lines_has_both_splits(prepared, count, seed):
    texts = sentences(count, seed=seed)
    train, held_out = splits_of(prepared(texts, seed=seed))
    assert len(train) >= len(held_out) >= 1
    assert sorted([*train, *held_out]) == sorted(texts)


@pytest.mark.parametrize(("count", "words"), [(1, 200), (1, 20_000), (3, 1000), (3, 4000)])
def test_a_few_long_documents_give_passages(prepared, count, words):
    corpus = prepared(books := sentences(count, length=words))
    train, held_out = splits_of(corpus)
    assert 0.035 < held_out_share(corpus) < 0.065
    assert sorted(" ".join([*train, *held_out]).split()) == sorted(" ".join(books).split())
    assert not any(passage in stretch for passage in held_out for stretch in train)


def test_one_short_document_gives_its_end(prepared):
    corpus = prepared(["ಮಳೆಗಾಲದಲ್ಲಿ ಕೆರೆಯ ನೀರು ತೋಟಕ್ಕೆ ಹರಿದು ಬರುತ್ತದೆ"] * 50)
    assert splits_of(corpus) == ({"ಮಳೆಗಾಲದಲ್ಲಿ ಕೆರೆಯ ನೀರು ತೋಟಕ್ಕೆ ಹರಿದು"}, {"ಬರುತ್ತದೆ"})


def test_a_huge_corpus_holds_out_a_bounded_amount_and_never_what_was_trained_on():
    rng = np.random.default_rng(0)
    hashes = rng.integers(2**64, size=300_000, dtype=np.uint64)
    sizes = rng.integers(100, 60_000, size=300_000, dtype=np.uint32)
    earlier = np.empty(0)
    for count in (1000, 10_000, 30_000, 300_000):
        splits = choose_splits(hashes[:count], sizes[:count])
        held = (
            sizes[:count][splits == Split.HELD_OUT].sum()
            + 0.05 * sizes[:count][splits == Split.PASSAGES].sum()
        )
        assert held == pytest.approx(min(0.05 * sizes[:count].sum(), MAX_HELD_OUT_BYTES), rel=0.15)
        assert (splits[: len(earlier)][earlier == Split.TRAIN] == Split.TRAIN).all()
        earlier = splits


def test_a_limited_sample_is_a_prefix_that_no_long_document_fills(prepared):
    corpus = prepared(sentences(1500), sentences(3, length=30_000), replay=sentences(30, ENGLISH))
    everything, sample = corpus.held_out("target"), corpus.held_out("target", 10_000)
    assert 9500 < size(sample) <= 10_000
    assert len(sample) >= 20
    assert all(f"{whole} ".startswith(f"{part} ") for whole, part in zip(everything, sample, strict=False))
    assert corpus.held_out("target", 10**9) == everything
    assert corpus.held_out("replay")


def test_a_limited_sample_draws_on_every_source(prepared):
    first, second = sentences(1000), sentences(1000, seed=1)
    sample = set(prepared(first, second).held_out("target", size(first) // 25))
    assert 0.25 < len(sample & set(second)) / len(sample) < 0.75


def test_bad_luck_does_not_take_most_of_a_tiny_corpus():
    hashes = np.array([3, 1, 2, 2**63], np.uint64)  # The first three are among the lowest 5%.
    splits = choose_splits(hashes, np.full(4, 100, np.uint32))
    assert splits.tolist() == [Split.TRAIN, Split.HELD_OUT, Split.TRAIN, Split.TRAIN]


def test_a_limited_sample_of_one_passage_uses_its_room(prepared):
    corpus = prepared(sentences(1, length=4000))
    assert 1900 < size(corpus.held_out("target", 2000)) <= 2000
    assert corpus.held_out("replay") == list(corpus.train("replay")) == []


@seeded
@given(awkward_text, st.integers(1, 900))
def test_clipping_splits_no_grapheme(pieces, limit):
    text = "".join(pieces) * 30
    part = clip(text.encode(), limit).decode()
    graphemes = regex.findall(r"\X", part)
    assert len(part.encode()) <= limit
    # It may give up the last word or line, but no more.
    given_up = text.encode()[len(part.encode()) : limit].lstrip()
    assert len(given_up) <= max(limit // 4, 100)
    assert graphemes == regex.findall(r"\X", text)[: len(graphemes)]


@seeded
@given(awkward_text, st.integers(2000, 300_000), st.integers(0, 9))
def test_cutting_passages_loses_nothing_but_spaces(pieces, length, seed):
    unit = "".join([*pieces, "ಕ"]).encode()
    document = unit * (length // len(unit) + 1)
    stretches, passages = cut_passages(document, seed)
    assert passages
    letters = ["".join(piece.decode().split()) for piece in stretches + passages]
    assert sum(map(len, letters)) == len("".join(document.decode().split()))
