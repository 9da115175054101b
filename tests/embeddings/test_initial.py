import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from adapt import AdaptError, embeddings
from adapt.embeddings.rows import replace_vocabulary
from tests.tiny_models import FAMILIES, VOCABULARY, save_base, save_tokenizer, tiny_model

KEPT = [[token] for token in range(VOCABULARY)]
MARKER = 77.0


def matrices(model):
    return [model.get_input_embeddings().weight.detach(), model.get_output_embeddings().weight.detach()]


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(("added", "rows"), [(5, 320), (50, 350)])
def test_new_rows_are_means_by_id_in_a_padded_matrix(tied, added, rows):
    model = tiny_model(tied=tied, rows=320)
    for matrix in matrices(model):
        matrix[VOCABULARY:] = MARKER
    before = [matrix.clone() for matrix in matrices(model)]
    replace_vocabulary(model, [*KEPT, *([n, n + 1] for n in range(added - 1)), []], VOCABULARY, seed=0)

    assert model.config.vocab_size == rows
    assert (model.get_input_embeddings().weight is model.get_output_embeddings().weight) == tied
    last = VOCABULARY + added - 1
    for old, new in zip(before, matrices(model), strict=True):
        assert len(new) == rows
        assert torch.equal(new[:VOCABULARY], old[:VOCABULARY])
        torch.testing.assert_close(new[VOCABULARY:last], (old[: added - 1] + old[1:added]) / 2)
        torch.testing.assert_close(new[last], old[:VOCABULARY].mean(0), atol=0.03, rtol=0)


def test_anagrams_start_apart():
    model = tiny_model()
    replace_vocabulary(model, [*KEPT, [3, 4], [4, 3]], VOCABULARY, seed=0)
    one, other = matrices(model)[0][VOCABULARY:]
    assert not torch.equal(one, other)
    assert torch.cosine_similarity(one, other, dim=0) > 0.98


@pytest.mark.parametrize("family", [*FAMILIES, "phi"])
def test_old_tokens_keep_their_logits(family):
    model, ids = tiny_model(family, tied=family != "phi"), torch.arange(20)[None]
    before = model(input_ids=ids).logits
    replace_vocabulary(model, [*KEPT, [3, 4], [5, 6]], VOCABULARY, seed=0)
    torch.testing.assert_close(model(input_ids=ids).logits[..., :VOCABULARY], before)


def test_padding_rows_are_never_sampled(tmp_path):
    base = save_base(tmp_path / "base", tiny_model(rows=320))
    (initial := tmp_path / "initial").mkdir()
    embeddings.adapt_base(base, base, 0, initial)
    model = AutoModelForCausalLM.from_pretrained(initial)
    model.get_output_embeddings().register_forward_hook(
        lambda *call: call[2] + 50 * (torch.arange(320) >= 300)
    )
    assert model.generate(torch.tensor([[0]]), max_new_tokens=8, do_sample=True).max() < VOCABULARY


def test_a_new_tokenizer_keeps_the_rows_and_roles_of_shared_tokens(project, tiny_base):
    assert project.run("tokenizer={method: bpe, vocab_size: 500}", "--until", "embeddings") == 0
    old, new = (
        AutoModelForCausalLM.from_pretrained(folder) for folder in (tiny_base, project.output / "initial")
    )
    vocabulary = json.loads((project.output / "initial" / "tokenizer.json").read_text())["model"]["vocab"]
    base_vocabulary = json.loads((tiny_base / "tokenizer.json").read_text())["model"]["vocab"]
    assert torch.equal(matrices(new)[0][vocabulary["a"]], matrices(old)[0][base_vocabulary["a"]])
    assert torch.equal(matrices(new)[0][new.generation_config.eos_token_id], matrices(old)[0][1])


def test_transformers_4_finds_the_rope_settings(tmp_path):
    rope = {"rope_type": "linear", "factor": 2.0}
    base = save_base(tmp_path / "base", tiny_model(rope_parameters={**rope, "rope_theta": 5e5}))
    (initial := tmp_path / "initial").mkdir()
    embeddings.adapt_base(base, base, 0, initial)
    config = json.loads((initial / "config.json").read_text())
    assert (config["rope_theta"], config["rope_scaling"]) == (5e5, rope)
    assert AutoModelForCausalLM.from_pretrained(initial).config.rope_parameters == {**rope, "rope_theta": 5e5}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gpt9"}, "no 'gpt9'"),
        ({"model_type": "gpt2", "n_layers": 2}, "Did you mean `n_layer`"),
        ({"model_type": "gpt2", "vocab_size": 9}, "follows from the tokenizer"),
        ({"model_type": "gpt2", "n_embd": 10, "n_head": 3}, "divisible"),
    ],
)
def test_a_faulty_scratch_config_is_named(tmp_path, settings, message):
    with pytest.raises(AdaptError, match=message):
        embeddings.create_random(settings, save_tokenizer(tmp_path), 0, tmp_path)
