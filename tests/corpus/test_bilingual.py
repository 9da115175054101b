"""Sentence pairs and dictionaries in the corpus: their splits, what must not leak, and what is reported."""

import random
import re
import unicodedata

import pytest

from adapt import AdaptError
from adapt.corpus import Pair, bilingual
from adapt.corpus.alignment import misaligned, translation_evidence
from adapt.corpus.held_out import HeldOut, Unseen
from tests.corpus.texts import ENGLISH, KANNADA, sentences
from tests.corpus.translations import SENTENCES, WORDS, in_latin, tsv


def verses(count, seed=0):
    """Pairs of many lengths, whose sides are alike in length as a translation's are."""
    rng = random.Random(seed)
    lengths = (rng.randint(9, 40) for _ in range(count))
    return [Pair(*(" ".join(rng.choices(words, k=n)) for words in (ENGLISH, KANNADA))) for n in lengths]


VERSES = verses(300)


@pytest.fixture
def table(tmp_path):
    return lambda rows, name="pairs.tsv": {"path": tsv(tmp_path / name, rows), "quoting": False}


def learnt_from(corpus):
    sides = (side for pair in [*corpus.train_pairs(), *corpus.dictionary()] for side in pair)
    return "\n".join([*corpus.train("target"), *corpus.train("replay"), *sides])


def warnings(corpus):
    return "\n".join(corpus.statistics()["warnings"])


def test_a_bible_and_a_dictionary_are_a_corpus(prepared, table):
    corpus = prepared(parallel=table(VERSES), dictionary=table(WORDS, "words.tsv"))
    train, held_out = list(corpus.train_pairs()), corpus.held_out_pairs()
    assert sorted(train + held_out) == sorted(VERSES)
    assert 5 < len(held_out) < 30
    assert list(corpus.train("target")) == [pair.target for pair in train]
    assert sorted(corpus.held_out("target")) == sorted(pair.target for pair in held_out)
    assert list(corpus.dictionary()) == WORDS
    assert warnings(corpus) == ""


def test_a_corpus_without_pairs_has_none(prepared):
    corpus = prepared(sentences(50))
    assert [*corpus.train_pairs(), *corpus.held_out_pairs(), *corpus.dictionary()] == []
    assert corpus.statistics().keys().isdisjoint({"parallel", "dictionary"})


def test_more_pairs_in_another_order_move_no_pair(prepared, table):
    before = prepared(parallel=table(VERSES))
    after = prepared(parallel=[table(verses(100, seed=1), "more.tsv"), table(VERSES[::-1])])
    assert set(after.held_out_pairs()) & set(VERSES) == set(before.held_out_pairs())


def test_every_row_is_accounted_for(prepared, table):
    rows = [*VERSES, *VERSES[:7], ("Not yet.", "")]
    corpus = prepared(parallel=table(rows), eval={"test": [VERSES[9].target]})
    counts = corpus.statistics()["parallel"]
    assert counts["dropped"] == {"cleaned": 1, "duplicate": 7, "untranslated": 1}
    assert (counts["train"], counts["held_out"]) == (
        len([*corpus.train_pairs()]),
        len(corpus.held_out_pairs()),
    )
    assert counts["read"] == len(rows) == counts["train"] + counts["held_out"] + 9


def test_shards_change_nothing(prepared, table, monkeypatch):
    source = table(VERSES + VERSES[:50])
    whole = prepared(parallel=source)
    monkeypatch.setattr(bilingual, "_SHARD_PAIRS", 90)
    sharded = prepared(parallel=source)
    assert list(sharded.train_pairs()) == list(whole.train_pairs())
    assert sharded.held_out_pairs() == whole.held_out_pairs()


def test_filters_take_a_pair_whole_but_limits_on_length_spare_it(prepared, table):
    mixed = Pair("It is mostly English.", "this is mostly English ಅ")
    keys = {"min_characters": 200, "min_script_share": 0.5}
    corpus = prepared(sentences(50, length=40), parallel=table([*SENTENCES[:40], mixed]), **keys)
    assert sorted([*corpus.train_pairs(), *corpus.held_out_pairs()]) == sorted(SENTENCES[:40])


def test_both_sides_are_normalised_as_the_text_is(prepared, table):
    def decomposed(pairs):
        return [[unicodedata.normalize("NFD", side) for side in pair] for pair in pairs]

    pairs, words = [*SENTENCES[:40], Pair("The café is shut.", "ಕೆಫೆ ಮುಚ್ಚಿದೆ ನೋಡಿ.")], [Pair("café", "ಹೋಟೆಲ್")]
    sources = {"parallel": table(decomposed(pairs)), "dictionary": table(decomposed(words), "words.tsv")}
    corpus = prepared(normalize="nfc", **sources)
    assert sorted([*corpus.train_pairs(), *corpus.held_out_pairs()]) == sorted(pairs)
    assert list(corpus.dictionary()) == words


# Held-out and evaluation text.


def chapters(texts):
    """Ten verses to a document, with their numbers and with other punctuation."""
    numbered = [f"{number % 10 + 1} {text.replace(',', ';')}" for number, text in enumerate(texts)]
    return [" ".join(numbered[start : start + 10]) for start in range(0, len(numbered), 10)]


@pytest.mark.parametrize("seed", [1, 2])
def test_no_held_out_verse_is_learnt_from_its_chapter_nor_a_held_out_chapter_from_its_verses(
    prepared, table, seed
):
    pairs = [Pair(*(side.replace(",", "") for side in pair)) for pair in verses(600)]
    pivots, targets = zip(*pairs, strict=True)
    corpus = prepared(chapters(targets), replay=chapters(pivots), parallel=table(pairs), seed=seed)

    held_out = "\n".join(corpus.held_out("target") + corpus.held_out("replay"))
    in_pairs = {side for pair in corpus.held_out_pairs() for side in pair}
    in_chapters = {side for pair in pairs for side in pair if side in held_out} - in_pairs
    assert in_pairs and in_chapters & set(pivots) and in_chapters & set(targets)
    learnt = learnt_from(corpus)
    assert [side for side in in_pairs | in_chapters if side in learnt] == []
    # Nothing else is lost.
    assert set(corpus.train_pairs()) == {pair for pair in pairs if (in_pairs | in_chapters).isdisjoint(pair)}


def test_a_held_out_sentence_is_not_learnt_with_another_translation(prepared, table):
    held_out = prepared(parallel=table(VERSES)).held_out_pairs()
    others = verses(2 * len(held_out), seed=2)
    retranslated = [(pair.pivot.upper(), others.pop().target) for pair in held_out]
    retranslated += [(others.pop().pivot, pair.target) for pair in held_out]
    corpus = prepared(
        parallel=table(VERSES + retranslated), dictionary=table(WORDS + retranslated, "words.tsv")
    )
    assert set(corpus.held_out_pairs()) == set(held_out)
    assert not any(side.casefold() in learnt_from(corpus).casefold() for pair in held_out for side in pair)
    assert list(corpus.dictionary()) == WORDS


@pytest.mark.parametrize("side", Pair._fields)
@pytest.mark.parametrize("key", ["parallel", "dictionary"])
def test_evaluation_text_is_not_learnt_through_either_side(prepared, table, key, side):
    tested = [*verses(3, seed=3), SENTENCES[1]]
    exact, padded, part, short = tested
    copies = [
        exact,
        [
            f"“{unicodedata.normalize('NFD', text)}” {more}"
            for text, more in zip(padded, VERSES[0], strict=True)
        ],
        [" ".join(text.split()[1:]) for text in part],
        [text.upper().rstrip(".") for text in short],
    ]
    kept = VERSES[1:100] if key == "parallel" else WORDS
    eval_sets = {"test": [getattr(pair, side) for pair in tested]}
    corpus = prepared(sentences(50), eval=eval_sets, **{key: table([*kept, *copies])})
    assert {*corpus.train_pairs(), *corpus.dictionary()} == set(kept) - set(corpus.held_out_pairs())


def test_a_dictionary_keeps_the_words_of_held_out_text(prepared, table):
    corpus = prepared(
        [word.target for word in WORDS], dictionary=table([word for word in WORDS if " " not in word.target])
    )
    assert {word.target for word in corpus.dictionary()} & set(corpus.held_out("target"))


def test_a_cut_takes_whole_words_and_leaves_the_rest_as_it_was():
    overlap = HeldOut([Unseen(["The cat is drinking milk."])])
    documents = [
        "It is late. “The CAT is drinking  milk!” We sleep.",
        "the cat is drinking milk",
        "The cat is.",
    ]
    cuts = overlap.remove_from([text.encode() for text in documents])
    assert [(index, rest.decode()) for index, rest, _ in cuts] == [(0, "It is late. We sleep."), (1, "")]


def test_a_copy_from_another_keyboard_is_found():
    persian = "کتاب روی میز است"
    arabic = persian.replace("\u06a9", "\u0643").replace("\u06cc", "\u064a")
    assert list(HeldOut([Unseen([persian])]).leaks([["کتاب زیر میز است"], [arabic]])) == [(1, [arabic])]


def test_pairs_that_are_mostly_evaluation_text_are_reported_and_if_all_are_refused(prepared, table):
    corpus = prepared(parallel=table(VERSES[:20]), eval={"test": [target for _, target in VERSES[:15]]})
    assert "15 of its 20 pairs were filtered, or overlap" in warnings(corpus)
    with pytest.raises(AdaptError, match=r"Nothing is left of `data\.parallel`"):
        prepared(
            sentences(50), parallel=table(VERSES[:20]), eval={"test": [pivot for pivot, _ in VERSES[:20]]}
        )


# What is reported.


def shifted(targets):
    return targets[1:] + targets[:1]


def shuffled(targets):
    return random.Random(0).sample(targets, len(targets))


def with_fault(pairs, fault, start, end):
    pivots, targets = map(list, zip(*pairs, strict=True))
    targets[start:end] = fault(targets[start:end])
    return list(map(Pair, pivots, targets))


def equally_long(count):
    """Pairs that only their words can show to be translations."""
    rng, words = random.Random(0), [word for word in WORDS if " " not in word.pivot + word.target][:100]
    sides = (zip(*rng.sample(words, 12), strict=True) for _ in range(count))
    return [Pair(*(" ".join(side).ljust(200, ".") for side in pair)) for pair in sides]


@pytest.mark.parametrize("pairs", [VERSES, equally_long(300)], ids=["by length", "by words"])
@pytest.mark.parametrize("fault", [shifted, shuffled])
@pytest.mark.parametrize(("start", "end"), [(100, 200), (200, 300)])
def test_a_run_of_wrong_pairs_is_dropped_with_its_place(prepared, table, pairs, fault, start, end):
    rows = with_fault(pairs, fault, start, end)
    corpus = prepared(parallel=table(rows))
    kept = {*corpus.train_pairs(), *corpus.held_out_pairs()}
    assert len(kept - set(pairs)) <= 10 and len(kept & set(pairs)) >= 190
    first, last = map(
        int, re.search(r"from pairs.tsv, line (\d+) to .* line (\d+)", warnings(corpus)).groups()
    )
    assert abs(first - start) <= 10 and abs(last - end) <= 10
    assert corpus.statistics()["parallel"]["dropped"] == {"misaligned": last - first + 1}
    assert {*corpus.train("target"), *corpus.held_out("target")} == {pair.target for pair in pairs}


@pytest.mark.parametrize("fault", [shifted, shuffled])
def test_a_source_that_is_mostly_wrong_is_refused(prepared, table, fault):
    with pytest.raises(AdaptError, match=r"of 300 pairs do not translate each other: from pairs.tsv, line"):
        prepared(parallel=table(with_fault(VERSES, fault, 50, 300)))


@pytest.mark.parametrize(
    "pairs",
    [
        SENTENCES[:1],
        SENTENCES[:30],
        WORDS,
        sorted(SENTENCES),
        sorted(SENTENCES, key=lambda pair: len(pair.pivot)),
    ],
    ids=["one", "few", "words", "by alphabet", "by length"],
)
def test_correct_pairs_stay_however_little_can_be_learned_from_them(pairs):
    assert not misaligned(translation_evidence(pairs)).any()


def test_single_words_stay_although_their_lengths_are_unrelated():
    rng = random.Random(0)
    words = ("".join(rng.choices("abdeiklmnoprstu", k=rng.randint(2, 14))) for _ in range(2000))
    pairs = [Pair(pivot, next(words)) for pivot in words]
    assert not misaligned(translation_evidence(pairs)).any()


@pytest.mark.parametrize("missing", ["__NULL__", "_ _ NULL _ _", "#N/A", "nan", "None", "missing"])
def test_a_placeholder_is_no_translation(prepared, table, missing):
    pairs = in_latin(VERSES[:40])
    rows = [*pairs, *((pair.pivot, missing) for pair in VERSES[40:70]), ("zero", "null")]
    corpus = prepared(parallel=table(rows) | {"source": 1, "target": 2}, language="kin")
    assert {*corpus.train_pairs(), *corpus.held_out_pairs()} <= {*pairs, ("zero", "null")}
    assert corpus.statistics()["parallel"]["dropped"]["untranslated"] == 30


def test_sides_of_odd_lengths_are_reported_and_kept(prepared, table):
    rows = [Pair("Yes.", pair.target * 3) if number % 10 == 4 else pair for number, pair in enumerate(VERSES)]
    corpus = prepared(parallel=table(rows))
    assert "pairs look misaligned, first " in warnings(corpus)
    found = corpus.statistics()["parallel"]["sources"][0]["misaligned"]
    assert (found["odd_lengths"], found["odd_examples"][0]) == (30, "pairs.tsv, line 5")
    assert rows[4] in [*corpus.train_pairs(), *corpus.held_out_pairs()]


def test_pairs_that_repeat_the_target_text_are_kept_without_a_warning(prepared, table):
    corpus = prepared([pair.target for pair in VERSES], parallel=table(VERSES))
    assert sorted([*corpus.train_pairs(), *corpus.held_out_pairs()]) == sorted(VERSES)
    assert warnings(corpus) == ""


def test_short_sentences_of_like_length_raise_no_alarm(prepared, table):
    assert warnings(prepared(parallel=table(SENTENCES))) == ""


def test_sentences_given_as_a_dictionary_and_mostly_empty_columns_are_reported(prepared, table):
    sparse = [*SENTENCES[:20], *((pair.pivot, "") for pair in SENTENCES[20:50])]
    corpus = prepared(parallel=table(sparse), dictionary=table(VERSES, "words.tsv"))
    assert "pairs.tsv: 30 rows lack a translation and only 20 have one" in warnings(corpus)
    assert "words.tsv: most of its entries are sentences" in warnings(corpus)
