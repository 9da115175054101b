import tracemalloc

import pytest
import regex

from adapt.tokenizer.sample import PASSAGE_LENGTH, passages_of, take_sample
from tests.tokenizer.samples import KANNADA


@pytest.mark.parametrize("document", [" ".join(KANNADA), "ಕ್ಷೇತ್ರಗಳು👍🏽" * 900], ids=["spaces", "none"])
def test_a_long_document_is_cut_between_graphemes_without_loss(document):
    passages = list(passages_of(document))
    assert max(map(len, passages)) <= PASSAGE_LENGTH
    graphemes = [each for passage in passages for each in regex.findall(r"\X", passage)]
    assert graphemes == regex.findall(r"\X", document)


def test_an_endless_grapheme_is_cut_too():
    assert list(map(len, passages_of("a" + "\u0301" * 2499))) == [1000, 1000, 500]


def test_the_sample_is_bounded_seeded_and_even():
    def sample(seed):
        return take_sample((f"{number:01000}" for number in range(20_000)), 200_000, seed)

    tracemalloc.start()
    first = sample(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000
    assert (first.bytes_used, first.bytes_skipped) == (200_000, 19_800_000)
    assert first == sample(0) != sample(1)
    assert 70 < sum(int(passage) < 10_000 for passage in first.passages) < 130


@pytest.mark.parametrize(
    "keys", [{}, {"method": "add_tokens"}, {"method": "bpe"}, {"method": "unigram"}], ids=str
)
def test_documents_of_any_length_are_learnt_from(build, gpt2, keys):
    text = [" ".join(KANNADA)]
    summary = build(gpt2, text, **keys).summary
    assert (summary["sample"]["bytes_used"], summary["sample"]["bytes_skipped"]) == (len(text[0].encode()), 0)
    assert summary["result"]["tokens"] < summary["base"]["tokens"] / 3


@pytest.mark.slow
def test_one_huge_line_without_spaces(build, gpt2):
    line = "".join(KANNADA).replace(" ", "")
    built = build(gpt2, [line * (20_000_000 // len(line.encode()))], new_tokens=2000, sample_size="2MB")
    assert built.summary["sample"]["bytes_used"] <= 2_000_000 < built.summary["sample"]["bytes_skipped"]
    assert built.summary["new_tokens"] == 2000
