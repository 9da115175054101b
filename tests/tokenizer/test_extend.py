import json
import logging
import shutil

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from adapt import AdaptError, tokenizer
from adapt.files import write_json
from adapt.recipe import TokenizerSettings
from adapt.tokenizer.folder import Spelling, is_text
from adapt.tokenizer.metrics import count_unreachable, measure_against_base
from adapt.tokenizer.verify import require_base_preserved
from tests import real_tokenizers
from tests.tokenizer import samples
from tests.tokenizer.samples import ENGLISH, KANNADA, OTHER, invented

MONSOON = "ಮಳೆಗಾಲದಲ್ಲಿ"


def base_with_merges(folder, *merges):
    """A byte-level base with only these merges, given as pairs of bytes."""
    pairs = [tuple(map(Spelling(byte_level=True).token_of, merge)) for merge in merges]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, pairs)]
    base = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, pairs))
    base.pre_tokenizer, base.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return real_tokenizers.save_with_config(base, folder)


@pytest.mark.parametrize("word", [MONSOON, "ಬ್ಯಾಂಕ್\u200cಗಳು"])
def test_the_floor_of_the_base_regex_is_reported_and_lifted(build, tmp_path, word):
    base, text = samples.qwen(tmp_path / "base"), [f"{word} {word}"] * 30
    lifted, kept = (build(base, text, held_out=text, splitter=name) for name in ("script", "base"))
    assert kept.summary["result"]["tokens_per_word"] == lifted.summary["base"]["floor"] >= 4
    assert lifted.summary["result"]["tokens_per_word"] == lifted.summary["result"]["floor"] == 1
    assert len(lifted.tokenizer.encode([f'"{word}'])[0]) == 2
    assert lifted.keeps_ids_of(OTHER) and kept.keeps_ids_of(OTHER)


@pytest.mark.parametrize("save_base", [samples.gpt2, samples.gemma])
@pytest.mark.parametrize(
    ("script", "style"),
    [
        ("Ethiopic", {}),
        ("Cyrillic", {}),
        ("Adlam", {}),
        ("Tamil", {}),
        ("Tibetan", {"between": "་"}),
        ("Lao", {"between": ""}),
        ("Han", {"between": ""}),
    ],
)
def test_any_script(build, tmp_path, save_base, script, style):
    unseen = invented(script, 20, seed=1, **style)
    built = build(save_base(tmp_path / "base"), invented(script, **style), held_out=unseen, new_tokens=500)
    assert built.summary["scripts"] == [script]
    assert built.summary["result"]["tokens"] < 1.3 * 8 * len(unseen)
    assert built.summary["result"]["round_trips"]["exact"] == len(unseen)
    assert built.summary["unreachable"] == 0
    assert built.keeps_ids_of(OTHER + KANNADA[:3])


@pytest.mark.parametrize(("script", "marks"), [("Arabic", "\u064e\u0650"), ("Latin", "\u0300\u0323")])
def test_marks_that_no_script_owns_stay_in_words(build, gpt2, script, marks):
    text = invented(script, marks=marks)
    built = build(gpt2, text, held_out=text[:20], new_tokens=900)
    assert built.summary["base"]["floor"] > 3
    assert built.summary["result"]["tokens_per_word"] < 1.2
    split, base_split = (tokenizer.load(each).backend.pre_tokenizer for each in (built.folder, gpt2))
    assert split.pre_tokenize_str('It\'s "so" x.y') == base_split.pre_tokenize_str('It\'s "so" x.y')


def test_a_latin_language_keeps_the_pre_tokenizer_and_has_its_drift_reported(build, gpt2):
    text = [f"{line} mbéra" for line in invented("Latin")]
    other = [*ENGLISH, "A borrowed word: mbéra."]
    built = build(gpt2, text, held_out=text[:20], other=other, new_tokens=400)
    auto = built.auto()
    assert auto.decode(auto("mbéra mbéra").input_ids) == "mbéra mbéra"
    assert len(auto(" mbéra").input_ids) == 1
    assert built.summary["splitter"] == "base"
    before, after = tokenizer.load(gpt2).encode(other), built.tokenizer.encode(other)
    assert built.summary["drift"]["changed"] == sum(map(list.__ne__, before, after)) > 0
    assert "replay text change their ids" in built.warnings


def test_several_languages_share_the_new_tokens(build, gpt2):
    languages = [invented(script) for script in ("Tamil", "Latin", "Georgian")]
    built = build(gpt2, [line for text in languages for line in text], new_tokens=1500)
    assert sorted(built.summary["scripts"]) == ["Georgian", "Latin", "Tamil"]
    for text in languages:
        assert tokenizer.measure(built.tokenizer, text)["tokens_per_word"] < 1.3


def test_english_and_quotations_in_the_corpus_keep_their_ids(build, gpt2):
    quoted = invented("Tamil", 20)
    text = KANNADA + ENGLISH[:20] + quoted
    built = build(gpt2, text, new_tokens=3000)
    assert built.keeps_ids_of(ENGLISH + quoted)
    assert "Tamil is" in built.warnings
    assert not build(gpt2, text, new_tokens=3000, scripts=["Kannada", "Taml"]).keeps_ids_of(quoted)
    with pytest.raises(AdaptError, match="no Thai text"):
        build(gpt2, text, scripts="Thai")


def test_english_keeps_its_ids_even_as_the_larger_part(build, gpt2):
    built = build(gpt2, ENGLISH * 3 + KANNADA[:30], new_tokens=500)
    assert built.summary["scripts"] == ["Kannada"]
    assert built.keeps_ids_of(ENGLISH)


def test_merges_continue_from_the_base_segmentation(build, tmp_path):
    built = build(base_with_merges(tmp_path / "base", (b"b", b"c")), ["abcd"] * 30)
    assert built.auto().tokenize("abcd") == ["abcd"]
    assert "ab" not in built.tokenizer.ids


def test_a_token_that_merges_cannot_reach_is_counted_though_a_lookup_finds_it(tmp_path):
    merges = (b"b", b"c"), (b"a", b"b"), (b"c", b"d"), (b"ab", b"cd")
    appended = tokenizer.load(base_with_merges(tmp_path, *merges))
    appended.backend.model.ignore_merges = True
    assert count_unreachable(appended, range(257, 260)) == 1


def test_a_result_that_moves_an_old_id_is_refused(tmp_path):
    base = tokenizer.load(base_with_merges(tmp_path / "base", (b"b", b"c")))
    result = tokenizer.load(base_with_merges(tmp_path / "result", (b"a", b"b"), (b"b", b"c")))
    metrics = measure_against_base(result, base, ["abc"], [], extends=True)
    with pytest.raises(AdaptError, match="moves 1 of its ids"):
        require_base_preserved(base, result, metrics)


def test_a_result_that_garbles_text_is_refused(build, tmp_path):
    """This base's decoder spoils a letter, but only once that letter is a token of its own."""
    base = samples.gemma(tmp_path / "base")
    spoiling = Tokenizer.from_file(str(base / "tokenizer.json"))
    spoiling.decoder = decoders.Sequence([decoders.Replace(Regex("^ಮ$"), "?"), spoiling.decoder])
    spoiling.save(str(base / "tokenizer.json"))
    with pytest.raises(AdaptError, match="moves 0 of its ids and corrupts 1 held-out"):
        build(base, [MONSOON] * 30, held_out=["ಮ x"])


def test_characters_form_before_base_tokens_that_straddle_them(build, tmp_path):
    """This base joins the end of U+103A to the start of the next letter."""
    base = base_with_merges(tmp_path / "base", (b"\xe1", b"\x80"), (b"\xba", b"\xe1\x80"))
    result = build(base, ["က်ခ က်ဂ က်င"] * 30, held_out=[]).tokenizer
    assert all(is_text(result.bytes_of(index)) for index in result.encode(["ခ်က ဂ်င"])[0])


def test_a_base_token_is_still_used_once_its_character_is_whole(build, tmp_path):
    base = base_with_merges(
        tmp_path / "base", (b"\xe0", b"\xb2"), (b" ", b"\xe0\xb2"), (b" \xe0\xb2", b"\x95")
    )
    assert build(base, ["ಕಲ ಕರ"] * 30).keeps_ids_of([" ಕ"])


def test_a_script_that_shares_a_new_prefix_is_named(build, gpt2):
    built = build(gpt2, ["ᱚᱛᱜ ᱝᱞᱟ"] * 30)
    assert built.summary["affected_scripts"] == ["Lepcha"]
    assert "Lepcha" in built.warnings


def test_the_default_size_follows_the_corpus(build, gpt2):
    small, large = build(gpt2, KANNADA[:40]), build(gpt2, KANNADA)
    assert 0 < small.summary["new_tokens"] < large.summary["new_tokens"]
    result, corpus = large.tokenizer, "\n".join(KANNADA).encode()
    new = range(tokenizer.load(gpt2).size, result.size)
    assert min(corpus.count(result.bytes_of(index)) for index in new) >= 20


@pytest.mark.parametrize("count", [1, 2, 7, 100])
def test_exactly_as_many_tokens_as_asked_for(build, gpt2, count):
    assert build(gpt2, new_tokens=count).tokenizer.size == tokenizer.load(gpt2).size + count


def test_a_small_corpus_stops_short_and_says_so(build, gpt2):
    built = build(gpt2, KANNADA[:5], new_tokens=16_000)
    assert f"gives only {built.summary['new_tokens']:,} new tokens" in built.warnings


def test_the_same_input_gives_the_same_files(build, gpt2):
    one, other = (build(gpt2, new_tokens=300, sample_size="20KB").folder for _ in range(2))
    assert (one / "tokenizer.json").read_bytes() == (other / "tokenizer.json").read_bytes()


def test_merges_are_learnt_on_the_form_that_the_tokenizer_sees(build, gpt2, tmp_path):
    spellings = ["সম\u09dfত", "সম\u09af\u09bcত"]
    with_nfc = build(samples.qwen(tmp_path / "base"), spellings * 30, held_out=spellings)
    one, other = with_nfc.tokenizer.encode(spellings)
    assert one == other and len(one) == 1
    # NFC takes this letter apart, so a token for it would never be used.
    assert with_nfc.tokenizer.spelling.token_of("\u09df".encode()) not in with_nfc.tokenizer.ids
    assert with_nfc.summary["result"]["round_trips"] == {
        "exact": 1,
        "equivalent": 1,
        "normalized": 0,
        "lost": 0,
    }
    without = build(gpt2, spellings * 30, held_out=spellings)
    assert without.summary["result"]["round_trips"]["exact"] == 2
    assert without.summary["sample"]["mixed_spellings"] == 1
    assert "equivalent Unicode spellings" in without.warnings


def test_the_llama_cpp_pre_tokenizer_keeps_marks_in_words(build, tmp_path):
    base = samples.qwen(tmp_path / "base")
    built = build(base, [MONSOON] * 30, held_out=[MONSOON], splitter="llama.cpp")
    assert built.summary["splitter"] == "qwen35"
    assert built.summary["result"]["tokens"] == 1
    assert built.keeps_ids_of(ENGLISH)
    assert build(base, invented("Georgian"), splitter="llama.cpp").summary["splitter"] == "base"
    with pytest.raises(AdaptError, match="byte-level bases"):
        tokenizer.check_base(TokenizerSettings(splitter="llama.cpp"), samples.gemma(tmp_path / "gemma"))


def test_a_result_can_be_extended_again(build, gpt2):
    first = build(gpt2, new_tokens=300)
    second = build(first.folder, invented("Tamil"), held_out=invented("Tamil", 9, seed=1), new_tokens=500)
    assert second.keeps_ids_of(KANNADA + OTHER)
    assert second.summary["result"]["tokens_per_word"] < 1.3


def test_verify_catches_a_class_that_discards_the_pre_tokenizer(build, tmp_path):
    built = build(samples.qwen(tmp_path / "base"), new_tokens=300)
    tokenizer.verify(built.folder, KANNADA[:3])
    write_json(built.folder / "config.json", {"model_type": "qwen2"})
    with pytest.raises(AdaptError, match="as Qwen2Tokenizer"):
        tokenizer.verify(built.folder, KANNADA[:3])


def test_qwen2_gets_merges_where_its_pre_tokenizer_will_do(build, tmp_path):
    built = build(samples.qwen2(tmp_path / "base"), invented("Cyrillic", marks=[""]), new_tokens=100)
    assert (built.summary["as_added_tokens"], built.summary["warnings"]) == (False, [])


def test_qwen2_says_that_it_cannot_take_another_pre_tokenizer(build, tmp_path):
    built = build(samples.qwen2(tmp_path / "base"), new_tokens=100, splitter="llama.cpp")
    assert (built.summary["splitter"], built.summary["as_added_tokens"]) == ("base", False)
    assert "must keep its own pre-tokenizer" in built.warnings


def test_keep_changes_no_id_and_reads_no_text(build, gpt2):
    built = build(gpt2, None, method="keep")
    assert built.summary["new_tokens"] == 0
    assert built.auto()(KANNADA + OTHER).input_ids == tokenizer.load(gpt2).encode(KANNADA + OTHER)
    assert built.auto().eos_token == "<|endoftext|>"


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (models.Unigram([("a", -1.0)], 0), "Unigram"),
        (models.WordPiece({"[UNK]": 0}), "WordPiece"),
        (models.BPE({"a": 0}, []), "without byte fallback"),
        (models.BPE({"a": 0}, [], end_of_word_suffix="</w>"), "marks the ends of words"),
    ],
)
def test_other_kinds_are_refused_by_name(tmp_path, model, name):
    base = real_tokenizers.save_with_config(Tokenizer(model), tmp_path)
    with pytest.raises(AdaptError, match=f"{name}.*bpe or unigram"):
        tokenizer.check_base(TokenizerSettings(), base)


@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer_config.json", "config.json"])
def test_a_broken_file_is_named(gpt2, tmp_path, file):
    base = shutil.copytree(gpt2, tmp_path / "base")
    (base / file).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(AdaptError, match=f"base/{file} is not"):
        tokenizer.check_base(TokenizerSettings(), base)


@pytest.mark.parametrize(("text", "cause"), [([" ", ""], "no text"), (["12 34 ..."], "no letters")])
def test_a_corpus_without_words_is_refused(build, gpt2, text, cause):
    with pytest.raises(AdaptError, match=cause):
        build(gpt2, text)


def test_one_start_rule(tmp_path):
    gemma, qwen = (tokenizer.load(save(tmp_path / save.__name__)) for save in (samples.gemma, samples.qwen))
    assert gemma.backend.id_to_token(gemma.start_id) == "<bos>"
    assert qwen.backend.id_to_token(qwen.start_id) == "<|endoftext|>"
    assert qwen.special_ids.keys() == {"eos_token_id", "pad_token_id"}
    with pytest.raises(AdaptError, match="eos_token"):
        _ = tokenizer.load(base_with_merges(tmp_path / "bare")).start_id


@pytest.mark.slow
def test_a_large_tokenizer_draws_no_warning_about_its_regex(build, tmp_path, caplog, monkeypatch):
    base = real_tokenizers.llama3(tmp_path / "base")
    write_json(base / "config.json", {"model_type": "qwen3"})
    config = base / "tokenizer_config.json"
    write_json(config, json.loads(config.read_text()) | {"fix_mistral_regex": True})
    built = build(base, new_tokens=100)
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    assert len(built.auto()) > 100_000
    assert "regex" not in caplog.text
    assert "fix_mistral_regex" not in json.loads((built.folder / "tokenizer_config.json").read_text())
