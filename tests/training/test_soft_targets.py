import numpy as np
import pytest
import torch

from adapt.modeling import loss
from adapt.modeling.bigrams import Bigrams, SoftTargets
from adapt.modeling.packed import PackedModel
from adapt.training.soft_targets import softness
from tests.tiny_models import VOCABULARY, tiny_model

EVERY = torch.arange(VOCABULARY)


def table_of(bigrams):
    return bigrams.chance(EVERY[:, None], EVERY[None])


def test_counts_are_discounted_and_a_document_starts_after_the_start_token():
    table = table_of(Bigrams.count([np.array([5, 6, 5, 6, 5, 7, 1], dtype=np.uint32)], VOCABULARY, 0, 1))
    torch.testing.assert_close(table.sum(1), torch.ones(VOCABULARY))
    # Of five kinds of pair, two end in 5 and one in 6. Token 5 has two followers in three sightings.
    assert table[5, 6].item() == pytest.approx((2 - 0.75) / 3 + 0.75 * 2 / 3 * 1 / 5)
    assert table[0, 5].item() == pytest.approx(0.25 + 0.75 * 2 / 5)


def test_the_gradient_is_that_of_the_blended_targets_and_the_loss_stays_the_true_one(monkeypatch):
    monkeypatch.setattr(loss, "chunk_tokens", lambda *_: 7)
    tokens = np.random.RandomState(0).randint(240, 270, 400).astype(np.uint32)
    bigrams, ids = Bigrams.count([tokens], VOCABULARY, 0, 1), torch.tensor(tokens[:22]).long().view(2, 11)
    inputs, targets, shares = ids[:, :-1], ids[:, 1:], torch.tensor([0.8, 0.0])

    model, blend = tiny_model(), shares[:, None, None]
    wanted = (1 - blend) * torch.nn.functional.one_hot(targets, VOCABULARY) + blend * table_of(bigrams)[
        inputs
    ]
    (-wanted * model(input_ids=inputs).logits.log_softmax(-1)).sum().backward()
    packed, positions = PackedModel(tiny_model(), range(250, 260)), torch.arange(10).repeat(2, 1)
    total, _ = packed(inputs, positions, targets, SoftTargets(bigrams, shares))
    total.backward()
    torch.testing.assert_close(packed.input_rows.new.grad, model.get_input_embeddings().weight.grad[250:260])
    assert total == packed(inputs, positions, targets)[0]


def test_the_counts_fade_out_as_the_model_overtakes_them():
    generator = torch.Generator().manual_seed(0)
    counts, noise = (-5 + 2 * torch.randn(2, 4000, generator=generator)).unbind()
    found = [softness((counts + lead + (noise + 5) / 2).exp(), counts.exp()) for lead in (-3, 0, 1)]
    assert found[0] > 0.85
    assert 0.1 < found[1] < 0.5
    assert found[2] == 0


def test_a_run_uses_them_unless_told_not_to(project, finished):
    assert project.run("training.soft_targets=false") == 0
    assert {row["softness"] for row in project.metrics()} == {0}
    assert finished.metrics()[0]["softness"] > 0.5
    assert project.losses()[0] == finished.losses()[0]
    assert project.losses()[1] != finished.losses()[1]
