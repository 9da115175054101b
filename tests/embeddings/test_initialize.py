"""The embeddings step: what it refuses, how `auto` chooses, and what is saved."""

import json
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from adapt import AdaptError, tokenizer
from adapt.corpus import Corpus
from adapt.embeddings.initialize import initialize_random, read_new_ids
from adapt.embeddings.interface import NewEmbeddings
from adapt.model.loading import load_model
from adapt.model.scoring import FrozenModel, scoring_batches
from adapt.registry import INITIALIZERS
from adapt.runs.steps import step_record
from tests.embeddings.steps import initialize, project_on, watch_initializers
from tests.projects import same_weights
from tests.tiny_models import VOCABULARY, save_tokenizer


def new_embeddings(inputs):
    return inputs.model.get_input_embeddings().weight.detach()[inputs.new_ids]


def test_an_initializer_that_fails_is_an_error_when_it_was_asked_for(project, monkeypatch, capsys):
    watch_initializers(monkeypatch, calibrated=lambda inputs: NewEmbeddings(new_embeddings(inputs) / 0))
    assert project.run("embeddings.init=calibrated") == 2
    assert "weights that are not finite" in capsys.readouterr().err


def test_the_cost_of_new_tokens_is_measured_on_more_text_than_ranks_initializers(tmp_path):
    project = project_on(tmp_path, max_position_embeddings=256)
    initialize(project, "subword_mean", "tokenizer.new_tokens=10")
    texts, initial = Corpus(project.output / "corpus").held_out("target"), project.output / "initial"
    assert sum(map(len, tokenizer.load(initial).encode(texts))) > 512
    ours, theirs = (
        FrozenModel(load_model(folder), precision="fp32").loss(
            scoring_batches(tokenizer.load(folder), texts, 256, 256)
        )
        for folder in (initial, tmp_path / "base")
    )
    assert step_record(initial)["summary"]["start"]["loss_ratio"] == pytest.approx(ours / theirs, rel=1e-4)


def test_an_initializer_that_does_harm_is_dropped_and_needs_no_replay_text(project, finished, monkeypatch):
    def harmful(inputs):
        assert max(batch.targets.max() for batch in inputs.replay_batches) < VOCABULARY
        return NewEmbeddings(30 * new_embeddings(inputs))

    tried = watch_initializers(monkeypatch, calibrated=harmful)
    assert initialize(project, "auto", "data.replay=[]", "data.replay_share=0") == "subword_mean"
    assert tried == ["calibrated"]
    assert same_weights(project.weights("initial"), finished.weights("initial"))


def favouring_new_tokens(nats):
    """More of it helps target text, which is mostly new tokens, and harms replay text."""

    def initializer(inputs):
        bias = inputs.model.get_output_embeddings().bias.detach()
        return NewEmbeddings(lm_head_bias=bias[inputs.new_ids] + nats)

    return initializer


@pytest.mark.parametrize(
    ("first", "second", "kept", "rejected"),
    [
        pytest.param(2, 0.3, "transformers", 1, id="the better one harms replay text"),
        pytest.param(0.3, 0.1, "calibrated", 1, id="the first is better"),
        pytest.param(0.1, 0.3, "transformers", 0, id="both help, and the second is better"),
        pytest.param(-1, -0.1, "subword_mean", 2, id="neither helps"),
    ],
)
def test_auto_keeps_the_best_on_target_text_of_those_that_do_not_harm_replay_text(
    tmp_path, monkeypatch, capsys, first, second, kept, rejected
):
    monkeypatch.setitem(INITIALIZERS, "transformers", replace(INITIALIZERS["transformers"], in_auto=True))
    tried = watch_initializers(
        monkeypatch, calibrated=favouring_new_tokens(first), transformers=favouring_new_tokens(second)
    )
    assert initialize(project_on(tmp_path, "phi", tied=False), "auto") == kept
    assert tried == ["calibrated", "transformers"]
    assert capsys.readouterr().err.count("did not help") == rejected


def test_ids_in_the_padding_of_the_embeddings_are_never_sampled(tmp_path):
    project = project_on(tmp_path, rows=320)
    initialize(project, "subword_mean", "tokenizer={method: keep}", "training.stages=[{train: all}]")
    model = AutoModelForCausalLM.from_pretrained(project.output / "initial")
    is_padding = torch.arange(320) >= VOCABULARY
    model.get_output_embeddings().register_forward_hook(lambda *call: call[2] + 50 * is_padding)
    assert model.generate(torch.tensor([[0]]), max_new_tokens=8, do_sample=True).max() < VOCABULARY


def test_the_transformers_control_is_the_bases_mean_under_a_new_tokenizer_too(project, tiny_base):
    initialize(project, "transformers", "tokenizer={method: bpe, vocab_size: 500}")
    old = AutoModelForCausalLM.from_pretrained(tiny_base).get_input_embeddings().weight
    new = project.weights("initial")["model.embed_tokens.weight"][read_new_ids(project.output / "initial")]
    torch.testing.assert_close(new, old.mean(0).expand_as(new), rtol=0, atol=1e-4)


def test_a_new_tokenizer_keeps_the_embeddings_and_roles_of_shared_tokens(project, tiny_base):
    initialize(project, "subword_mean", "tokenizer={method: bpe, vocab_size: 500}")
    folders = tiny_base, project.output / "initial"
    old, new = map(AutoModelForCausalLM.from_pretrained, folders)
    old_id, new_id = (tokenizer.load(folder).backend.token_to_id("a") for folder in folders)
    old_matrix, new_matrix = (model.get_input_embeddings().weight for model in (old, new))
    assert torch.equal(new_matrix[new_id], old_matrix[old_id])
    assert torch.equal(new_matrix[new.generation_config.eos_token_id], old_matrix[1])


def test_transformers_4_finds_the_rope_settings(tmp_path):
    rope = {"rope_type": "linear", "factor": 2.0}
    project = project_on(tmp_path, rope_parameters={**rope, "rope_theta": 5e5})
    initialize(project, "subword_mean")
    initial = project.output / "initial"
    config = json.loads((initial / "config.json").read_text())
    assert (config["rope_theta"], config["rope_scaling"]) == (5e5, rope)
    assert AutoModelForCausalLM.from_pretrained(initial).config.rope_parameters == {**rope, "rope_theta": 5e5}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gpt9"}, "no model type 'gpt9'"),
        ({"model_type": "gpt2", "n_layers": 2}, "Did you mean `n_layer`"),
        ({"model_type": "gpt2", "vocab_size": 9}, "is set from the tokenizer"),
        ({"model_type": "gpt2", "n_embd": 10, "n_head": 3}, "divisible"),
    ],
)
def test_a_faulty_scratch_config_is_named(tmp_path, settings, message):
    with pytest.raises(AdaptError, match=message):
        initialize_random(settings, save_tokenizer(tmp_path), 0, tmp_path)
