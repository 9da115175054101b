"""What counts as a copy of test data, and what is innocent. The sample sentences are model-written."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapt import AdaptError
from adapt.corpus import substrings
from adapt.corpus.held_out import HeldOut, Unseen
from adapt.corpus.substrings import WINDOW, Haystack, Needles
from tests.corpus.test_bilingual import VERSES, learnt_from
from tests.corpus.texts import ENGLISH, KANNADA, sentences
from tests.corpus.translations import WORDS, tsv

INSTRUCTION = "Read the sentence and name its topic."
LABEL = "science and modern technology"
OPENING = "theweatherforecastforthedistricttodayis"


def leaks(test, *record):
    return any(HeldOut([test]).leaks([record]))


def plain(count, words=KANNADA, **keys):
    return sentences(count, [word for word in words if not set(word) & set('.?!":;,')], **keys)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (["Translate: ರವಿಗೆ ಹಾಲು ಬೇಕು.", "No idea."], True),
        (['How do you say "Ravi wants milk"?', "ಗೊತ್ತಿಲ್ಲ"], True),
        (["Put ರವಿಗೆ ಹಾಲು ಬೇಕು into English", "It means Ravi wants milk here"], True),
        (["Ravi wants milk and bread.", "ರವಿಗೆ ಹಾಲು ಮತ್ತು ರೊಟ್ಟಿ ಬೇಕು."], False),
        (["Translate: ರವಿಗೆ ಹಾಲು ಬೇಡ.", "Ravi does not want milk."], False),
    ],
)
def test_a_short_pair_is_found_in_a_request_but_not_in_a_longer_sentence(record, expected):
    assert leaks(Unseen.of_pairs([("Ravi wants milk.", "ರವಿಗೆ ಹಾಲು ಬೇಕು.")]), *record) == expected


def test_a_short_sentence_is_found_in_a_script_without_spaces():
    assert leaks(Unseen(["孩子们在河边玩。"]), "翻译：孩子们在河边玩。", "The children play.")


def test_numbers_count_but_a_verse_may_lack_its_own():
    test = Unseen(["12 And they all went down to the river", "The price of a bag of rice is 150"])
    assert leaks(test, "It was late. And they all went down to the river. They sang.")
    assert not leaks(test, "13 And they all went down to the river")
    assert not leaks(test, "The price of a bag of rice is 15")


def test_a_tasks_rows_are_sought_and_its_labels_choices_and_instruction_are_not():
    texts = plain(12)
    rows = [([INSTRUCTION, text, "in the morning"[: 14 - n % 5]], LABEL) for n, text in enumerate(texts)]
    task = Unseen.of_task(rows, is_translation=False)
    assert all(leaks(task, f"Topic of {text}?", "sports") for text in texts)
    assert not leaks(task, f"{INSTRUCTION}\n{plain(1, seed=1)[0]}", LABEL, "in the morning")


def test_a_prompt_is_sought_whole_and_its_instruction_is_not():
    prompts = Unseen(questions=[f"{INSTRUCTION}\nThe rains came late.", "Hello"])
    assert leaks(prompts, f"Please help. {INSTRUCTION} The rains came late.", "Weather")
    assert not leaks(prompts, "Hello", "Hi", f"{INSTRUCTION}\nThe team won the cup.", "Sports")


def test_a_passage_with_many_questions_is_not_a_template():
    passage, *others = plain(4, length=60)
    rows = [([text, f"Who did it in year {n}?"], "Ravi") for text in (passage, *others) for n in range(12)]
    assert leaks(Unseen.of_task(rows, is_translation=False), passage)


def test_a_task_of_words_takes_its_own_entries_from_the_dictionary_and_nothing_else(prepared, tmp_path):
    words = [word for word in WORDS if " " not in word.pivot + word.target]
    task = Unseen.of_task([([word.pivot], word.target) for word in words[:5]], is_translation=True)
    corpus = prepared(
        texts := plain(50), dictionary=tsv(tmp_path / "words.tsv", words), tasks={"words": task}
    )
    assert list(corpus.dictionary()) == words[5:]
    assert sorted([*corpus.train("target"), *corpus.held_out("target")]) == sorted(texts)


def test_a_task_is_kept_out_of_every_kind_of_corpus_data(prepared, tmp_path):
    tested, others = VERSES[:10], VERSES[10:100]
    tasks = {"ours": Unseen.of_task([([pivot], target) for pivot, target in tested], is_translation=True)}

    def table(name, rows):
        return {"path": tsv(tmp_path / name, rows), "quoting": False}

    corpus = prepared(
        [*plain(30), *(f"ಮೊದಲು. {pair.target}" for pair in tested)],
        replay=[*plain(30, ENGLISH), *(pair.pivot for pair in tested)],
        parallel=table("pairs.tsv", tested + others),
        dictionary=table("words.tsv", WORDS + tested),
        tasks=tasks,
    )
    assert not any(side in learnt_from(corpus) for pair in tested for side in pair)
    assert sorted([*corpus.train_pairs(), *corpus.held_out_pairs()]) == sorted(others)
    assert list(corpus.dictionary()) == WORDS
    with pytest.raises(AdaptError, match=r"Nothing is left of same\.tsv .* ours contains"):
        prepared(parallel=table("same.tsv", tested), tasks=tasks)


def test_a_held_out_sentence_is_cut_from_other_text_and_a_formula_is_not(prepared):
    formula = "ಈ ಲೇಖನವನ್ನು ನೀವು ವಿಸ್ತರಿಸಲು ಸಹಾಯ ಮಾಡಬಹುದು."
    texts = plain(400)
    pages = [f"{text}. {formula}" for text in texts]
    held_out = prepared(pages).held_out("target")
    quoting = [
        f"{other}. {page.removesuffix(formula)}"
        for other, page in zip(plain(99, seed=1), held_out, strict=False)
    ]
    corpus = prepared(pages + quoting)
    train = list(corpus.train("target"))
    assert not any(page.partition(".")[0] in text for page in held_out for text in train)
    assert set(pages) - set(held_out) <= set(train)


def test_replay_loses_copies_of_its_held_out_text_and_is_never_cut_for_it(prepared):
    texts = plain(100, ENGLISH)
    held_out = prepared(plain(20), replay=texts).held_out("replay")[0]
    quoting = "\n".join([*plain(5, ENGLISH, seed=1), held_out])
    corpus = prepared(plain(20), replay=[*texts, f"{held_out.upper()}!", quoting])
    assert set(corpus.train("replay")) == {*texts, quoting} - set(corpus.held_out("replay"))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sets(st.text("ab", min_size=1, max_size=6), max_size=20), st.text("ab", max_size=8))
def test_both_searches_find_what_a_plain_one_does(endings, ending):
    needles = sorted("a" * WINDOW + each for each in endings)
    text = f"{'a' * WINDOW}{ending}" * 2
    expected = {(at, needle) for needle in needles for at in range(len(text)) if text.startswith(needle, at)}
    assert set(Needles(needles).within(text)) == expected
    assert {(at, needles[n]) for n, places in Haystack(text).places(needles) for at in places} == expected


def test_a_shared_opening_does_not_multiply_the_comparisons(monkeypatch):
    comparisons = []

    class Counting(str):
        def __getitem__(self, key):
            return Counting(super().__getitem__(key))

        def startswith(self, *arguments):
            comparisons.append(arguments)
            return super().startswith(*arguments)

    monkeypatch.setattr(
        substrings, "commonprefix", lambda texts, plain=substrings.commonprefix: Counting(plain(texts))
    )
    lines = [f"{OPENING}{number:05}" for number in range(2000)]
    assert len(list(Needles(lines[::2]).within(Counting(" ".join(lines))))) == 1000
    assert sum(len(list(at)) for _, at in Haystack(Counting(" ".join(lines[::2]))).places(lines)) == 1000
    assert len(lines) <= len(comparisons) < 4 * len(lines)
