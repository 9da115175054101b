"""`adapt export --adapter`: plain peft makes the run's model of it."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from adapt.embeddings import initialize
from adapt.model.quantization import preload_bitsandbytes
from adapt.release import adapter as adapter_module
from tests.model.families import CONFIGS, published_model
from tests.projects import Project, adapt
from tests.tiny_models import save_base, save_sibling, tiny_model

NEW_ROWS = "{train: new_rows, tokens: 160}"
LORA = "{train: lora, rank: 4, tokens: 320, lr: 1e-2}"


def trained(folder, model, *stages, overrides=()):
    project = Project.create(folder, save_base(folder / "base", model))
    assert project.run(f"training.stages=[{', '.join(stages)}]", *overrides, "--until", "training") == 0
    return project


def assert_adapter_gives_the_model(project, *arguments):
    """Returns the adapter's config."""
    preload_bitsandbytes()
    from peft import AutoPeftModelForCausalLM

    adapter, plain = project.output.with_name("adapter"), project.output.with_name("plain")
    assert adapt("export", project.output, "--adapter", "--to", adapter, *arguments) == 0
    assert adapt("export", project.output, "--to", plain, *arguments) == 0
    encode, theirs = (AutoTokenizer.from_pretrained(folder) for folder in (adapter, plain))
    assert encode("ಕನ್ನಡ text").input_ids == theirs("ಕನ್ನಡ text").input_ids
    ids = torch.arange(0, len(encode), 13)[None]
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained(plain)(ids).logits
        loaded = AutoPeftModelForCausalLM.from_pretrained(adapter)
        torch.testing.assert_close(loaded(input_ids=ids).logits, expected, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(loaded.merge_and_unload()(ids).logits, expected, atol=1e-4, rtol=1e-4)
    return json.loads((adapter / "adapter_config.json").read_text())


def test_two_lora_stages_and_the_new_rows_make_one_adapter(tmp_path):
    project = trained(tmp_path, tiny_model(), NEW_ROWS, LORA, LORA.replace("4,", "2, quantize: 4bit,"))
    config = assert_adapter_gives_the_model(project)
    assert (config["r"], config["base_model_name_or_path"]) == (6, str(tmp_path / "base"))
    assert config["trainable_token_indices"] == {"model.embed_tokens": list(range(300, 500))}
    weights = load_file(tmp_path / "adapter" / "adapter_model.safetensors")
    assert max(len(weight) for weight in weights.values()) == 200  # No whole matrix.


def test_a_checkpoint_before_any_lora_or_all_stage_is_its_rows(tmp_path, capsys):
    project = trained(tmp_path, tiny_model(tied=False, rows=320), NEW_ROWS, "{train: all, tokens: 160}")
    config = assert_adapter_gives_the_model(project, "--checkpoint", "1")
    new_ids = list(range(300, 500))
    assert config["trainable_token_indices"] == {"model.embed_tokens": new_ids, "lm_head": new_ids}

    assert adapt("export", project.output, "--adapter", "--to", tmp_path / "no", "--checkpoint", "2") == 2
    assert "Stage 1 (`train: all`) has changed every weight" in capsys.readouterr().err
    assert not (tmp_path / "no").exists()


def test_what_an_initialiser_has_changed_or_untied_is_held_whole(tmp_path, monkeypatch):
    save = initialize.save_model

    def change_and_save(model, *arguments):
        model.config.tie_word_embeddings = False
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight * 0.9)
        model.model.layers[0].mlp.down_proj.weight.data *= 2
        save(model, *arguments)

    monkeypatch.setattr(initialize, "save_model", change_and_save)
    config = assert_adapter_gives_the_model(trained(tmp_path, tiny_model(), LORA))
    assert config["modules_to_save"] == ["model.layers.0.mlp.down_proj", "model.embed_tokens", "lm_head"]


def test_an_adapter_that_is_another_model_is_refused(tmp_path, monkeypatch, capsys):
    project = trained(tmp_path, tiny_model().bfloat16(), LORA)
    assert adapt("export", project.output, "--adapter", "--to", tmp_path / "right") == 0
    monkeypatch.setattr(adapter_module, "LORA_SCALE", 4 * adapter_module.LORA_SCALE)
    assert adapt("export", project.output, "--adapter", "--to", tmp_path / "wrong") == 2
    assert "does not predict what the model does" in capsys.readouterr().err
    assert not (tmp_path / "wrong").exists()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "gemma4", "qwen3_5", "qwen3_moe"])
def test_a_base_in_16_bits_passes_the_check(tmp_path, family):
    model = published_model(family) if family in CONFIGS else tiny_model(family)
    project = trained(tmp_path, model.bfloat16(), LORA)
    assert adapt("export", project.output, "--adapter", "--to", tmp_path / "adapter") == 0


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "phi", "gemma3", "gemma4", "qwen3_5", "qwen3_moe"])
def test_other_families(tmp_path, family):
    model = published_model(family) if family in CONFIGS else tiny_model(family, tied=family != "phi")
    assert_adapter_gives_the_model(trained(tmp_path, model, "{train: embeddings, tokens: 160}", LORA))


@pytest.mark.slow
def test_an_unwrapped_base_is_refused(tmp_path, capsys):
    project = trained(tmp_path, published_model("mistral3"), NEW_ROWS)
    assert adapt("export", project.output, "--adapter", "--to", tmp_path / "no") == 2
    assert "a mistral3 model, without its wrapper" in capsys.readouterr().err


def test_a_chat_vector_and_gguf_are_refused(project, finished, tmp_path, capsys):
    shutil.copytree(finished.output, project.output)
    assert project.run(f"model.instruct={save_sibling(tmp_path / 'sibling')}", "--until", "training") == 0
    command = "export", project.output, "--adapter", "--to", tmp_path / "no"
    assert adapt(*command, "--checkpoint", "3") == 2
    assert "The chat vector of `model.instruct` changes every weight" in capsys.readouterr().err
    assert adapt(*command, "--gguf") == 2
    assert "--adapter or --gguf" in capsys.readouterr().err
