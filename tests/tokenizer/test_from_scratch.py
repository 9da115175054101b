"""Tokenizers trained from nothing."""

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from adapt import AdaptError, tokenizer
from tests import real_tokenizers
from tests.tokenizer import samples
from tests.tokenizer.samples import AWKWARD, ENGLISH, KANNADA, OTHER, UNSEEN

KINDS = [
    {"method": "bpe"},
    {"method": "bpe", "pre_tokenizer": "whitespace"},
    {"method": "bpe", "pre_tokenizer": "script"},
    {"method": "unigram"},
    {"method": "unigram", "pre_tokenizer": "whitespace"},
]
METHODS = KINDS[1], KINDS[3]
NAMES = ["<s> a </s> <unk><0x41>", "<pad>"]
# Marks out of order, letters that NFC splits or joins, and what the NMT rules touch.
UNNORMALIZED = ["င\u103a\u1037 \u095c न\u093c ಕ\u0cc6\u0cc2 e\u0301", " a\u00a0\u200c b\x07\r\nﬁ ▁ ½\u0301 "]


@pytest.fixture(scope="module", params=KINDS, ids=str)
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scratch") / "result"
    return samples.build(folder, None, KANNADA + ENGLISH + NAMES * 50, vocab_size=1200, **request.param)


@pytest.fixture(scope="module")
def result(built):
    return built.tokenizer


def test_the_size_is_exact_and_text_gets_short(built):
    assert len(built.auto()) == built.summary["vocab_size"] == 1200
    assert built.summary["result"]["tokens_per_word"] < 5.5
    assert built.summary["warnings"] == []


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(AWKWARD + NAMES + OTHER[-3:]) | st.text(max_size=5)).map("".join))
def test_the_defaults_lose_nothing(result, text):
    text = text.replace("▁", "") if result.spelling.space == "▁" else text
    [ids] = result.encode([text])
    assert result.decode([ids]) == [text]
    assert result.added.keys().isdisjoint(ids)


@pytest.mark.parametrize(
    "save_base", [samples.gpt2, samples.gemma, pytest.param(real_tokenizers.mistral, marks=pytest.mark.slow)]
)
def test_base_pieces_spell_each_token_in_another_vocabulary(built, result, tmp_path, save_base):
    base = tokenizer.load(save_base(tmp_path))
    pieces = tokenizer.base_pieces(tmp_path, built.folder)
    assert (pieces[result.start_id], pieces[result.end_id]) == ([base.start_id], [base.end_id])
    for index in set(range(result.size)) - result.added.keys():
        assert b"".join(map(base.bytes_of, pieces[index])) == result.bytes_of(index)
    the = result.ids[result.spelling.token_of(b" the")]
    assert pieces[the] == [base.ids[base.spelling.token_of(b" the")]]


@pytest.mark.parametrize("normalizer", ["none", "nfc", "nmt_nfkc"])
def test_sentencepiece_and_auto_tokenizer_give_the_same_ids(build, normalizer):
    text = KANNADA + ENGLISH + UNNORMALIZED + ["aaa ababa"] * 9
    built = build(None, text, method="unigram", vocab_size=1500, normalizer=normalizer)
    model = built.folder / "tokenizer.model"
    texts = [*UNSEEN, *OTHER, *AWKWARD, *UNNORMALIZED, " ".join(KANNADA), "a" * 7, " ", "<0x41>"]
    texts.append("क\u094d\u093c ب\u0651\u064e")  # Misordered in ways that the training text is not.
    expected = SentencePieceProcessor(model_file=str(model)).encode(texts, add_bos=True)
    assert built.auto()(texts).input_ids == expected
    assert b"rules.tsv" not in model.read_bytes()


@pytest.mark.parametrize("kind", METHODS, ids=str)
def test_special_tokens_and_the_template(build, kind):
    specials = [{"unk": "[UNK]"}, "<|a:b|>", {"eos": "[EOS]"}, {"bos": "$BOS"}, "<x,y>"]
    auto = build(vocab_size=600, special_tokens=specials, template="bos_eos", **kind).auto()
    assert auto.convert_ids_to_tokens(range(5)) == ["[UNK]", "<|a:b|>", "[EOS]", "$BOS", "<x,y>"]
    assert (auto.unk_token_id, auto.eos_token_id, auto.bos_token_id, auto.pad_token_id) == (0, 2, 3, None)
    ids = auto("ಮಳೆ<|a:b|>").input_ids
    assert (ids[0], ids[-2:]) == (3, [1, 2])
    assert auto.decode(ids, skip_special_tokens=True) == "ಮಳೆ"


@pytest.mark.parametrize("kind", METHODS, ids=str)
def test_lossy_choices_are_counted(build, kind):
    texts = ["ಮಳೆ ಬಂತು", "ಮಳೆ²", "ಕ\u0cc6\u0cc2", "ಮಳೆ 😀"]
    built = build(
        None, KANNADA + ["2"] * 99, held_out=texts, normalizer="nmt_nfkc", byte_fallback=False, **kind
    )
    metrics = built.summary["result"]
    assert metrics["round_trips"] == {"exact": 1, "equivalent": 1, "normalized": 1, "lost": 1}
    assert metrics["unknown_tokens"] == 1
    assert "1 of 4 held-out texts cannot be decoded back" in built.warnings
    assert "The normaliser changes 2 of 4" in built.warnings
    assert f"gives only {built.summary['vocab_size']:,} of the 32,000 entries" in built.warnings


@pytest.mark.parametrize("kind", METHODS, ids=str)
def test_longest_piece_and_coverage(build, kind):
    built = build(None, [*KANNADA, "Ω Ω Ω"], max_piece_length=4, character_coverage=0.99, **kind)
    pieces = [piece for piece in built.tokenizer.ids if not piece.startswith("<")]
    assert max(map(len, pieces)) == 4
    assert "Ω" not in pieces
    assert "Ω" in build(None, [*KANNADA, "Ω Ω Ω"], character_coverage=1, **kind).tokenizer.ids


def test_min_frequency(build):
    ids = build(None, ["xyz"] * 5 + ["pqr"] * 4, method="bpe", min_frequency=5).tokenizer.ids
    assert "xyz" in ids and "pq" not in ids


@pytest.mark.parametrize("method", ["bpe", "unigram"])
def test_script_transitions_are_cut_only_if_asked(build, method):
    words = [f"{start}{word}" for word in " ".join(KANNADA[:9]).split() for start in ("DNAಗಳು", "2024ರ")]

    def mixed(name):
        pieces = build(None, words, method=method, pre_tokenizer=name).tokenizer.ids
        return [each for each in pieces if regex.search(r"[A-Z0-9]\p{Kannada}|\p{Kannada}[A-Z0-9]", each)]

    assert mixed("whitespace") and not mixed("script")


@pytest.mark.parametrize("kind", [KINDS[0], *METHODS], ids=str)
def test_too_small_a_vocabulary_is_refused(build, kind):
    with pytest.raises(AdaptError, match=r"of 200 is too small.* take \d+ entries"):
        build(vocab_size=200, **kind)


def test_a_vocabulary_smaller_than_its_special_tokens_is_refused(build):
    with pytest.raises(AdaptError, match="of 3 is too small"):
        build(method="unigram", vocab_size=3)


@pytest.mark.parametrize("kind", KINDS[:2], ids=str)
def test_a_new_bpe_is_a_base_for_a_second_language(build, kind):
    first, tamil = build(vocab_size=800, **kind), samples.invented("Tamil")
    second = build(first.folder, tamil, held_out=tamil[:20], new_tokens=500)
    assert second.keeps_ids_of(UNSEEN)
    assert second.summary["result"]["tokens_per_word"] < 1.3


def test_a_model_type_that_would_rebuild_it_is_refused_before_any_text_is_read(build, tmp_path):
    with pytest.raises(AdaptError, match="every `qwen2` model"):
        build(samples.qwen2(tmp_path / "base"), None, method="bpe")
