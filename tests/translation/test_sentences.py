import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from adapt.translation.sentences import Sentence, join_text, split_text


def sentences(text, **options):
    return [part.text for part in split_text(text, **options) if isinstance(part, Sentence)]


def translated(text, draft=None):
    parts = split_text(text)
    found = [part for part in parts if isinstance(part, Sentence)]
    return join_text(parts, {each: each.finish(each.text if draft is None else draft) for each in found})


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. J. Rao paid 3.5 million in the U.S. Senate.", '"Why?"', "See fig. 3, e.g. the top."],
        ["ಡಾ. ಎಸ್. ರಾವ್ ಮನೆ ಇದೆ.", "ಮಳೆ ಬಂತು."],
        ["वह घर गया।", "बारिश हुई।"],
        ["هل أنت بخير؟", "نعم."],
        ["ሰላም ነው።", "ደህና ነኝ።"],
    ],
)
def test_sentences_are_found_in_any_script(expected):
    assert sentences(" ".join(expected)) == expected


def test_sentences_without_spaces_get_one_in_translation():
    assert translated("下雨了。我们回家。", "Rain.") == "Rain. Rain."


def test_a_long_sentence_is_cut_at_a_comma_or_else_anywhere():
    assert sentences("one two three, four five", fits=lambda text: len(text) < 20) == [
        "one two three,",
        "four five",
    ]
    pieces = sentences("กิน" * 1000)
    assert "".join(pieces) == "กิน" * 1000 and max(map(len, pieces)) <= 400


def test_named_placeholders_may_move_and_unnamed_ones_keep_their_order():
    assert translated("{a} sees {b}.", "12 ve 11.") == "{b} ve {a}."
    assert translated("%s has %d%%.", "12 de 11.") == "%s de %d%%."
    assert translated("Open https://example.org/a.", "Abre.") == "Abre https://example.org/a."


def test_a_percentage_is_text_and_a_label_gets_no_full_stop():
    assert translated("Save 50% of it", "Ahorra el 50%") == "Ahorra el 50%"
    assert translated("Open", "Abrir.") == "Abrir"


MARKUP = ["%s", "%1$d", "%(n).2f", "{0}", "{{x}}", "${y}", "<b>", '<a href="x">', "</a>", "&amp;", "{\\an8}"]
PROSE = ["word", "ಮಳೆ", " ", ". ", "11", "12", "\n", ", "]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(MARKUP + PROSE)).map(" ".join),
    st.lists(st.sampled_from([*MARKUP, *PROSE, *"%<>{}s\0\u2028"])).map("".join),
)
def test_markup_survives_any_draft(text, draft):
    def markup(text):
        return sorted(regex.findall("|".join(map(regex.escape, [*MARKUP, "\n"])), text))

    assert markup(translated(text, draft)) == markup(text)
    assert translated(text).split() == text.split()
