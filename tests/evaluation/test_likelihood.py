import math

import numpy as np
import pytest
import torch

from adapt.errors import AdaptError
from adapt.evaluation.likelihood import bits_and_bytes, ending_losses
from adapt.evaluation.models import LoadedModel
from tests.tiny_models import FAMILIES, VOCABULARY

TEXTS = [
    "ಮಳೆ ಬಂತು",
    "Rain came early this year, and the tanks are full.",
    "A </s> in the text is text.",
    "ಮಳೆ ಬಂತು",
]


def own_nats(model, text, start=0):
    """By transformers' own loss, with no batch, cache or window."""
    ids = torch.tensor([[start, *model.vocabulary.encode([text])[0]]])
    return model.network(input_ids=ids, labels=ids).loss.item() * (ids.shape[1] - 1)


@pytest.mark.parametrize("batch_tokens", [1, 64, 1024])
@pytest.mark.parametrize(("bos", "start"), [(True, 0), (False, 1)])
def test_each_document_gets_its_own_bits_after_one_start_token_however_batched(
    loaded, monkeypatch, bos, start, batch_tokens
):
    monkeypatch.setattr(LoadedModel, "batch_tokens", batch_tokens)
    model = loaded(bos=bos)
    found = bits_and_bytes(model, TEXTS, 128, "")
    expected = [[own_nats(model, text, start) / math.log(2), len(text.encode())] for text in TEXTS]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_document_longer_than_the_context_is_scored_once_and_resampled_by_passage(loaded):
    model, text = loaded(), "ಮಳೆ" * 700  # One token to a byte.
    model.network.get_input_embeddings().weight.data.zero_()  # Every token is then as likely as any other.
    bits, sizes = np.transpose(bits_and_bytes(model, [text], 128, ""))
    assert sizes.tolist() == [1050] * 6
    np.testing.assert_allclose(bits, 1050 * math.log2(VOCABULARY), rtol=2e-3)
    assert bits.sum() == pytest.approx(6300 * math.log2(VOCABULARY))


@pytest.mark.parametrize("family", FAMILIES)
def test_endings_differ_as_the_whole_texts_do(loaded, family):
    model = loaded(family)
    # Eleven, for a second batch. Some join the prompt's last letters in one token, and one adds nothing.
    endings = ["e end", "is", "ese ಮಳೆ", "", " rain", "a", "e", "ing", "ose who wait", "en", "ird"]
    texts = [f"The tanks are full, and th{ending}" for ending in endings]
    losses, cut = ending_losses(model, texts)
    expected = np.array([own_nats(model, text) for text in texts])
    np.testing.assert_allclose(np.subtract(losses, losses[0]), expected - expected[0], atol=2e-3)
    assert not cut


def test_a_prompt_longer_than_the_context_loses_its_start(loaded):
    model = loaded("gpt2")
    one, other = (
        ending_losses(model, [f"{start} {'ಮಳೆ' * 30} {ending}" for ending in ("yes", "not so")])
        for start in ("Rain", "No sun at all")
    )
    assert one == other
    assert one[1]


def test_a_broken_model_gets_no_score(loaded):
    model = loaded()
    model.network.model.norm.weight.data.fill_(math.nan)
    with pytest.raises(AdaptError, match="not finite in fp32"):
        bits_and_bytes(model, TEXTS, 128, "")
