"""Text as people type it: other sentence marks, stand-in letters, vowels in drawn order, and letter case.

The sample sentences are model-written.
"""

import re
import unicodedata

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from adapt.corpus.held_out import HeldOut, Unseen
from adapt.recipe import Data
from tests.corpus.test_cleaning import BURMESE, KAREN, SHAN, dropped, kept, numbered
from tests.corpus.texts import save

AMHARIC = ["ልጆቹ ከትምህርት ቤት ሲመለሱ ከባድ ዝናብ መዝነብ ጀመረ", "እናታቸው ትኩስ ሻይ አፍልታ በሩ ላይ ትጠብቃቸው ነበር"]
HINDI = ["बच्चे सुबह जल्दी उठकर नदी किनारे खेलने गए", "शाम को सब लोग मिलकर गाँव वापस लौट आए"]
ARMENIAN = ["Երեխաները առավոտյան գնացին գետի ափը", "Երեկոյան բոլորը միասին վերադարձան գյուղ"]
FRENCH = ["L'enfant a dit « bonjour » à toute la classe", "Puis, sans un mot, il s'est assis au fond"]
PERSIAN = "دیروز یک نیمکت کوچک کنار کتابخانه دیدیم"
URDU = ["بچے صبح اٹھ کر باغ میں کھیلنے گئے ہیں", "شام کو سب لوگ مل کر گاؤں واپس آ رہے تھے"]
ARABIC_KEYS = str.maketrans("یک", "يك")
DRAWN = {
    "mya": ("ကျောင်းသားတွေ စာမေးပွဲ အောင်ကြတယ်", "ေကျာင်းသားေတွ စာေမးပွဲ ေအာင်ကြတယ်"),
    "hin": ("किसान ने स्थिति देखकर चिट्ठी लिखी", "िकसान ने िस्थित देखकर िचट्ठी िलखी"),
}


def without(eval_texts, text):
    removals = list(HeldOut([Unseen(eval_texts)]).remove_from([text.encode()]))
    return removals[0][1].decode() if removals else text


@pytest.mark.parametrize(
    ("pair", "marks"),
    [
        (AMHARIC, ["። ", "።", "፡፡ ", "፡፡", ":: ", " ። "]),
        (HINDI, ["। ", "।", " | ", ". ", "॥ "]),
        (URDU, ["۔ ", ". ", "- "]),
        (ARMENIAN, ["։ ", ": ", ". "]),
        (FRENCH, [". ", " ! ", "… ", "... "]),
    ],
    ids=["amh", "hin", "urd", "hye", "fra"],
)
def test_overlap_does_not_depend_on_how_the_sentence_mark_is_typed(pair, marks):
    first, second = pair
    for in_eval in marks:
        for in_text in marks:
            text = f"Before{in_text}{second}{in_text}After"
            assert without([f"{first}{in_eval}{second}{in_eval}"], text) == f"Before{in_text}After"


@pytest.mark.parametrize("mark", [" l ", "I ", " | "])
def test_what_is_typed_for_the_danda_ends_a_sentence_for_text_and_for_pairs(mark):
    eval_texts, text = [mark.join([*HINDI, ""])], f"पहले। {HINDI[1]}। फिर"
    assert without(eval_texts, text) == "पहले। फिर"
    assert any(HeldOut([Unseen(eval_texts)]).leaks([[text]]))


@pytest.mark.parametrize(
    ("sentence", "typed"),
    [
        (AMHARIC[0], AMHARIC[0].replace(" ", "፡")),
        (FRENCH[0], 'L’enfant a dit "bonjour" à toute la classe'),
        (FRENCH[1], "PUIS SANS UN MOT  IL S´EST ASSIS AU\xa0FOND"),
        (PERSIAN, PERSIAN.translate(ARABIC_KEYS)),
        ("Işıklı odada iki küçük çocuk oynuyordu", "IŞIKLI ODADA İKİ KÜÇÜK ÇOCUK OYNUYORDU"),
        ("아이들은 아침 일찍 일어나 강가에 놀러 나갔다가 돌아왔다", None),
        DRAWN["mya"],
    ],
)
def test_overlap_does_not_depend_on_inner_punctuation_case_or_spelling(sentence, typed):
    typed = typed or unicodedata.normalize("NFD", sentence)
    assert without([sentence], f"Before. {typed}. After.") == "Before. After."
    assert without([typed], f"Before. {sentence}. After.") == "Before. After."


@pytest.mark.parametrize(
    ("sentence", "other"),
    [
        (HINDI[0], HINDI[0].replace("बच्चे", "बच्ची")),
        ("The bridge was opened again in 1984", "The bridge was opened again in 1948"),
        ("After the long meeting they all went home", "After the long meeting they all went homeward"),
        ("Thank you, and good night.", "He said thank you, and good night."),
    ],
    ids=["a vowel sign", "digits", "a longer word", "too short"],
)
def test_another_sentence_is_not_an_overlap(sentence, other):
    assert without([sentence], other) == other


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.sampled_from([" ", ", ", " - ", "\u200b ", "፡", "; ", "” “", "\n", "."]), min_size=10, max_size=10
    )
)
def test_no_punctuation_between_its_words_hides_a_sentence(gaps):
    words = ["ಮಳೆ", "ಬಂದಾಗ", "ಕೆರೆಯ", "ನೀರು", "ನಮ್ಮ", "ತೋಟಕ್ಕೆ", "ಹರಿದು", "ಬರುವುದು", "ತುಂಬಾ", "ಸಹಜ"]
    typed = "".join(word + gap for word, gap in zip(words, gaps, strict=True))
    assert re.findall(r"\w+", without([" ".join(words)], f"Before {typed} after")) == ["Before", "after"]


def advice(corpus):
    [warning] = corpus.statistics()["warnings"]
    return yaml.safe_load(re.search(r"`data\.(unify: .*|reorder_vowels: true)`", warning)[1])


@pytest.mark.parametrize(
    ("language", "text", "typed"),
    [
        ("fas", PERSIAN, PERSIAN.translate(ARABIC_KEYS)),
        ("ukr", "Дівчина відчинила вікно, said Iris", "Дiвчина вiдчинила вiкно, said Iris"),
        ("mal", "അവൻ വീട്ടിൽ വന്നു", "അവന്\u200d വീട്ടില്\u200d വന്നു"),
        ("tha", "น้ำ ทำงาน", "น้\u0e4d\u0e32 ท\u0e4d\u0e32งาน"),
        ("hin", "आम आज आया", "\u0905\u093eम \u0905\u093eज \u0905\u093eया"),
        ("asm", "ম\u09cbৰ ল\u09cbক", "ম\u09be\u09c7ৰ ল\u09be\u09c7ক"),
        ("mya", *DRAWN["mya"]),
        ("hin", *DRAWN["hin"]),
    ],
    ids=["yeh", "Latin i", "chillus", "sara am", "aa in parts", "halves swapped", "Burmese e", "Hindi i"],
)
def test_a_second_spelling_is_reported_and_the_advice_makes_it_one(prepared, language, text, typed):
    mixed = [*numbered(text, 20), *numbered(typed, 30)]
    as_it_came = prepared(mixed, language=language)
    # Only a copy of a held-out document, in the other spelling, is missing.
    copies = dropped(as_it_came).get("in_held_out", {"documents": 0})["documents"]
    assert set(kept(as_it_came)) <= set(mixed) and len(kept(as_it_came)) + copies == len(mixed)
    assert copies <= len(as_it_came.held_out("target"))

    corpus = prepared(mixed, replay=[f"{typed} 99", "Fine."], language=language, **advice(as_it_came))
    assert kept(corpus) == sorted(numbered(text, 30))
    assert corpus.statistics()["target"]["normalized_documents"] == 30
    assert not any("`data.unify" in each or "vowel" in each for each in corpus.statistics()["warnings"])
    assert f"{typed} 99" in kept(corpus, "replay")


def test_look_alikes_that_are_both_letters_of_the_language_are_not_reported(prepared):
    pashto = numbered("سړی او سړي دواړه کلي ته ځي", 20)
    assert prepared(pashto, language="pus").statistics()["target"]["mixed_spellings"] == []


def test_sound_text_has_no_vowels_first_wherever_an_excerpt_begins(prepared):
    texts = [" ".join([text] * 40) for text in (BURMESE, KAREN, SHAN, DRAWN["mya"][0], DRAWN["hin"][0])]
    corpus = prepared(texts, language="und", reorder_vowels=True)
    assert corpus.statistics()["target"]["suspect_shares"]["vowels_first"] == 0
    assert corpus.statistics()["target"]["normalized_documents"] == 0


def test_eval_text_word_lists_and_pairs_follow_a_unified_spelling(prepared, tmp_path):
    unify = {"ኃ": "ሀ", "ሠ": "ሰ"}  # Equal in sound and not in shape, so that only the recipe can tell.
    leak, foreign = f"ኃይሉ ሠራ {AMHARIC[0]}", "ሠላም ሠላም"
    pairs = save(tmp_path / "pairs.tsv", [f"work {n}\tሠራ {n}" for n in range(30)])
    keys = {"unify": unify, "foreign_words": ["ሠላም"], "dictionary": {"path": pairs, "source": 1, "target": 2}}
    corpus = prepared([leak, foreign, *numbered("ኃይሉ", 5)], eval={"a": [leak]}, language="amh", **keys)
    assert kept(corpus) == numbered("ሀይሉ", 5)
    assert {pair.target for pair in corpus.dictionary()} == set(numbered("ሰራ", 30))
    assert corpus.eval_sets() == {"a": [leak]}


@pytest.mark.parametrize(
    ("language", "text"),
    [("urd", " ".join(URDU)), ("skr", " ".join(URDU)), ("ckb", "هەموو هاوڕێکان هاتن")],
    ids=["Urdu", "an unlisted alphabet", "Sorani"],
)
def test_letters_that_only_join_alike_are_not_taken_for_one(prepared, language, text):
    assert not prepared(numbered(text, 20), language=language).statistics()["warnings"]


def test_the_advice_on_three_spellings_keeps_one(prepared):
    texts = numbered("gəlmək g\u04d9lm\u04d9k g\u01ddlm\u01ddk", 20)
    assert kept(prepared(texts, language="aze", **advice(prepared(texts, language="aze")))) == sorted(
        numbered("gəlmək gəlmək gəlmək", 20)
    )


@pytest.mark.parametrize(
    ("unify", "message"),
    [
        ({"a": "b", "b": "c"}, "keep one spelling"),
        ({"\\u064a": "y"}, "double quotes"),
        ({"a": "\n"}, "line end"),
    ],
)
def test_a_faulty_unify_is_refused(unify, message):
    with pytest.raises(ValidationError, match=message):
        Data(target="a.txt", unify=unify)


@pytest.mark.parametrize("listed", [["için", "ılık"], ["İÇİN", "ILIK"], ["i\u0307çin", "Ilık"]])
def test_word_lists_know_the_capitals_of_dotted_and_dotless_i(prepared, listed):
    words = ("için", "İÇİN", "İçin", "ılık", "ILIK", "Ilık")
    pages = [f"{word} {'su ' * 9}" * 3 + f"{number}." for number, word in enumerate(words)]
    assert kept(prepared([*pages, "su " * 30 + "."], language="tur", stop_words=listed)) == sorted(pages)


def test_dotted_and_dotless_i_stay_two_letters_and_english_capitals_still_count(prepared):
    own, english = ["Batman'ın evi, Erzincan'ın yolu", "Su."], ["IT IS IN", "it is in"]
    corpus = prepared(own + english, language="tur", foreign_words=["it", "is", "in"])
    assert (kept(corpus), dropped(corpus)["foreign_words"]["examples"]) == (own, english)
