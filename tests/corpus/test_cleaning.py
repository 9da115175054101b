import unicodedata

import pytest

from adapt import AdaptError
from tests.corpus.texts import ENGLISH, sentences, size

KINYARWANDA = [
    "abana",
    "bagiye",
    "ku",
    "ishuri",
    "mu",
    "gitondo",
    "kandi",
    "bize",
    "imibare",
    "na",
    "siyansi",
    "cyane",
]
BURMESE = "မြန်မာနိုင်ငံသည် အရှေ့တောင်အာရှတွင် တည်ရှိသည်။"
ZAWGYI = "ျမန္မာႏိုင္ငံသည္ အေရွ႕ေတာင္အာရွတြင္ တည္ရွိသည္။"
KAREN = "ပှၤကညီဖိသ့ၣ်တဖၣ် အိၣ်လၢ ကီၢ်ပယီၤ ဒီး ကီၢ်ကၠီၣ်တဲၣ် အပူၤန့ၣ်လီၤ."
SHAN = "မိူင်းတႆးၼႆႉ ပဵၼ်မိူင်းဢၼ်ယႂ်ႇသေပိူၼ်ႈ ၼႂ်းမိူင်းႁူမ်ႈတုမ်ႊ ယဝ်ႉ။"
NUDI = "PÀ£ÀßqÀ £ÀªÀÄä ¨sÁµÉ. EzÀÄ PÀ£ÁðlPÀzÀ gÁdå ¨sÁµÉAiÀiÁVzÉ."


def kept(corpus, role="target"):
    return sorted([*corpus.train(role), *corpus.held_out(role)])


def dropped(corpus, role="target"):
    return corpus.statistics()[role]["dropped"]


def numbered(text, count):
    return [f"{text} {number}" for number in range(count)]


def test_the_default_rewrites_no_character(prepared):
    texts = [
        "ಕ್\u200cಷ",
        "ಕ್\u200dಷ",
        "\u200bខ្មែរ\u200bភាសា\u200b",
        "5 m² ½ ทำ",
        "ಕೆ\u0cd5  ok\u00a0OK",
        "\u09df",
    ]
    corpus = prepared(texts)
    assert kept(corpus) == sorted(texts)
    assert corpus.statistics()["target"]["normalized_documents"] == 0


@pytest.mark.parametrize(("language", "letter"), [("asm", "\u09df"), ("gbm", "\u095c")])
def test_mixed_spellings_are_reported_and_nfc_makes_them_one(prepared, language, letter):
    parts = unicodedata.normalize("NFC", letter)
    sources = numbered(letter, 10), numbered(parts, 30)
    statistics = prepared(*sources, language=language).statistics()
    assert statistics["target"]["mixed_spellings"] == [
        {"letter": letter, "as_one": 10, "parts": parts, "as_two": 30}
    ]
    assert "`data.normalize: nfc`" in statistics["warnings"][0]

    corpus = prepared(*sources, language=language, normalize="nfc")
    assert kept(corpus) == sorted(numbered(parts, 30))
    assert corpus.statistics()["target"]["normalized_documents"] == 10
    assert corpus.statistics()["warnings"] == []


def test_duplicates_are_dropped_across_sources_and_a_source_may_end_up_empty(prepared):
    texts = sentences(50)
    corpus = prepared(texts + texts[:5], texts[:20])
    assert kept(corpus) == sorted(texts)
    assert list(corpus.train("target", 1)) == []
    first, second = (source["dropped"]["duplicate"] for source in corpus.statistics()["target"]["sources"])
    assert (first["documents"], first["bytes"], second["documents"]) == (5, size(texts[:5]), 20)
    assert first["examples"] == texts[:3]


def test_boilerplate_goes_and_pages_that_differed_only_in_it_are_duplicates(prepared):
    bodies = [f"{a}\n---\n{b}" for a, b in zip(sentences(30), sentences(30, seed=1), strict=True)]
    pages = [f"Home | News\n{body}\n  © The Daily" for body in bodies]
    pages += [f"Home | News\n{bodies[0]}", "Home | News\n© The Daily"]
    corpus = prepared(pages)
    assert kept(corpus) == sorted(bodies)
    loss = dropped(corpus)["boilerplate"]
    assert (loss["documents"], loss["trimmed_documents"], loss["examples"]) == (1, 31, ["Home | News"])
    assert dropped(corpus)["duplicate"]["documents"] == 1
    assert kept(prepared(pages, boilerplate_repeats=0)) == sorted(pages)


def test_a_refrain_or_a_page_that_was_copied_often_is_not_boilerplate(prepared):
    song, page = "\n".join(["ಪಲ್ಲವಿ"] * 20), "\n".join(sentences(3))
    assert kept(prepared([song, *[page] * 20])) == sorted([song, page])


def test_replay_keeps_its_repeated_lines_and_meets_no_filter(prepared):
    modules = [f"import os\ndef f{number}():\n    return None" for number in range(30)]
    corpus = prepared(sentences(20), replay=modules, min_script_share=0.5, min_characters=50)
    assert kept(corpus, "replay") == sorted(modules)


def test_eval_text_is_taken_out_wherever_it_stands(prepared):
    whole, inner, first, second, before, after, *others = (
        text + "." for text in sentences(40, [word.strip('.?!"') for word in ENGLISH])
    )
    eval_set = [whole, inner, f"{first} {second}", "Short.", whole]
    target = [whole, f"{before} {inner} {after}", second, "Short.", "Short. But not only.", *others]
    corpus = prepared(target, replay=[first, "Fine.", "Well."], eval={"test": eval_set}, language="eng")
    assert kept(corpus) == sorted([f"{before} {after}", "Short. But not only.", *others])
    assert set(kept(corpus, "replay")) == {"Fine.", "Well."}
    loss = dropped(corpus)["in_eval_set"]
    assert (loss["documents"], loss["trimmed_documents"]) == (3, 1)
    assert loss["bytes"] == size([whole, inner + " ", second, "Short."])
    assert corpus.eval_sets() == {"test": eval_set}


def test_eval_text_is_found_in_its_other_unicode_spelling(prepared):
    sentence = "ಮಳೆಗಾಲದಲ್ಲಿ ಕೆರೆಯ ನೀರು ತೋಟಕ್ಕೆ ಹರಿದು ಬರುತ್ತದೆ"
    corpus = prepared([sentence, *sentences(5)], eval={"a": [unicodedata.normalize("NFD", sentence)]})
    assert kept(corpus) == sorted(sentences(5))


def test_replay_never_holds_target_text(prepared):
    target, english = sentences(100), sentences(50, ENGLISH)
    held_out = prepared(target).held_out("target")
    replay = [*target, f"{english[0]}\n{held_out[0]}", *english[1:]]
    corpus = prepared(target, replay=replay)
    assert kept(corpus, "replay") == sorted(english)
    assert dropped(corpus, "replay")["in_target"]["documents"] == 100


def test_what_a_filter_drops_from_the_target_may_still_be_replayed(prepared):
    kannada, english = sentences(30), sentences(30, ENGLISH)
    corpus = prepared(kannada + english, replay=english, min_script_share=0.5)
    assert (kept(corpus), kept(corpus, "replay")) == (sorted(kannada), sorted(english))


def test_length_filters_count_characters(prepared):
    corpus = prepared(["ಕ" * length for length in range(1, 9)], min_characters=3, max_characters=6)
    assert kept(corpus) == ["ಕ" * length for length in range(3, 7)]
    assert dropped(corpus)["min_characters"]["examples"] == ["ಕ", "ಕಕ"]
    assert dropped(corpus)["max_characters"]["documents"] == 2


@pytest.mark.parametrize(
    ("keys", "english_pages"),
    [({}, 60), ({"language": "xyz"}, 2), ({"language": "eng", "scripts": ["Kannada"]}, 60)],
    ids=["by language", "by the corpus", "by the key"],
)
def test_the_script_filter_keeps_code_mixed_text(prepared, keys, english_pages):
    own = [*sentences(10), "ಹೊಸ phone ಮಾರುಕಟ್ಟೆಗೆ ಬಂದಿದೆ, 2024!"]
    corpus = prepared([*own, *sentences(english_pages, ENGLISH), "12345"], min_script_share=0.5, **keys)
    assert kept(corpus) == sorted(own)
    assert dropped(corpus)["min_script_share"]["documents"] == english_pages + 1


def test_stop_words_drop_pages_without_them_and_spare_short_ones(prepared):
    own = [*sentences(10, KINYARWANDA, length=60), "Murakoze"]
    pages = own + sentences(4, ENGLISH, length=60)
    corpus = prepared(pages, language="kin", stop_words=["KU", "mu", "na", "kandi"])
    assert kept(corpus) == sorted(own)
    assert dropped(corpus)["stop_words"]["documents"] == 4


def test_foreign_words_drop_sentences_and_spare_a_name(prepared):
    own = ["Umuhanzi The Ben ari i Kigali.", "Murakoze cyane."]
    foreign = ["The price of tea rose.", "Le prix du thé a augmenté."]
    corpus = prepared(own + foreign, language="kin", foreign_words=["the", "of", "le", "du"])
    assert kept(corpus) == sorted(own)
    assert dropped(corpus)["foreign_words"]["examples"] == foreign


def test_a_word_on_both_lists_is_not_foreign(prepared):
    own = ["Abana na ababyeyi na abarimu.", "Murakoze cyane."]
    assert kept(prepared(own, language="kin", stop_words=["na"], foreign_words=["na", "the"])) == own


def test_an_empty_corpus_is_an_error_that_names_the_filter(prepared):
    with pytest.raises(AdaptError, match=r"Nothing is left of `data.target`.*`data.min_script_share`"):
        prepared(sentences(9, ENGLISH), min_script_share=0.5)
    with pytest.raises(AdaptError, match=r"all of it is also test data.*`data\.eval\.same` contains"):
        prepared(sentences(9), eval={"same": sentences(9)})
    with pytest.raises(AdaptError, match=r"`data.replay`.*overlap with `data.target`"):
        prepared(sentences(9), replay=sentences(9))


def test_zawgyi_is_measured_and_left_alone_and_karen_and_shan_are_not_suspected(prepared):
    sound = [f"{number} {text}" for text in (BURMESE, KAREN, SHAN) for number in range(20)]
    assert prepared(sound, language="mya ksw shn").statistics()["target"]["suspect_shares"]["zawgyi"] == 0

    mixed = sound + [f"{number} {ZAWGYI}" for number in range(20, 40)]
    corpus = prepared(mixed, language="mya")
    share = corpus.statistics()["target"]["suspect_shares"]["zawgyi"]
    assert share == pytest.approx(size(mixed[60:]) / size(mixed), abs=0.01)
    assert "looks like Zawgyi" in corpus.statistics()["warnings"][0]
    assert kept(corpus) == sorted(mixed)


@pytest.mark.parametrize(
    ("suspicion", "text", "warning"),
    [
        ("legacy_kannada_font", NUDI, "legacy Kannada font"),
        ("mojibake", "ಕನ್ನಡ ನಮ್ಮ ಭಾಷೆ".encode().decode("latin-1"), "decoded as Western text"),
        ("other_script", "This page is in English from its start to its end.", "not in Kannada script"),
    ],
)
def test_suspect_text_is_always_measured_and_spoken_of_above_five_percent(prepared, suspicion, text, warning):
    quiet = prepared(sentences(100) + numbered(text, 5)).statistics()
    assert 0 < quiet["target"]["suspect_shares"][suspicion] < 0.05
    assert quiet["warnings"] == []
    assert warning in prepared(sentences(100) + numbered(text, 50)).statistics()["warnings"][0]


@pytest.mark.parametrize(
    ("suspicion", "text"),
    [
        ("legacy_kannada_font", NUDI + " ¯ÉÆÃPÀ, ºÉÃ¼ÀÄ, ªÉÄÃ¯É, zÉÃªÀ"),
        ("mojibake", " ".join(sentences(9)).encode().decode("cp1252", "replace")),
        ("mojibake", " ".join(sentences(9)).encode().decode("latin-1").encode().decode("latin-1")),
        ("mojibake", "N’umwana w’umuhungu".encode().decode("cp1252")),
    ],
    ids=["Nudi", "cut mid-letter, with bytes lost", "misread twice", "only in its apostrophes"],
)
def test_mojibake_and_legacy_fonts_are_told_apart(prepared, suspicion, text):
    shares = prepared(numbered(text, 5), language="und").statistics()["target"]["suspect_shares"]
    assert {name: share for name, share in shares.items() if share} == {suspicion: 1}


def test_one_misread_apostrophe_does_not_make_text_mojibake(prepared):
    text = "N’umwana mwiza".encode().decode("cp1252")
    assert not any(
        prepared(numbered(text, 5), language="kin").statistics()["target"]["suspect_shares"].values()
    )


def test_accented_languages_look_like_no_legacy_font(prepared):
    texts = ["À L'ÉTÉ, ÉLÈVES ÂGÉS À ÉVRY", "Tiếng Việt là ngôn ngữ của người Việt", "Þórður á íslenskt ráð"]
    assert not any(prepared(texts, language="fra").statistics()["target"]["suspect_shares"].values())


def test_statistics_account_for_every_byte_and_name_no_local_folder(prepared, tmp_path):
    texts = [*sentences(200), *sentences(20), "ಕ"]
    statistics = prepared(texts, ["ಮಳೆ rain", "ನೀರು  ಬಂತು\nಇಂದು"], min_characters=2).statistics()
    first, second = statistics["target"]["sources"]
    assert second["read"] == {
        "documents": 2,
        "bytes": 53,
        "words": 5,
        "scripts": {"Knda": 0.7895, "Latn": 0.2105},
    }
    for unit, total in (("documents", len(texts)), ("bytes", size(texts))):
        parts = [first["train"], first["held_out"], *first["dropped"].values()]
        assert first["read"][unit] == sum(part[unit] for part in parts) == total
    assert str(tmp_path) not in str(statistics)
