import shutil

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from adapt.embeddings.chat_vector import set_stop_tokens, write_assistant
from tests.tiny_models import CHAT_TEMPLATE, save_base, save_sibling, tiny_model


def test_a_chat_vector_is_added_to_a_finished_run_without_training_again(project, finished, tmp_path):
    shutil.copytree(finished.output, project.output)
    assert project.run(f"model.instruct={save_sibling(tmp_path / 'sibling')}") == 0
    assert project.metrics() == finished.metrics()
    after = project.weights()
    for name, before in finished.weights().items():
        torch.testing.assert_close(after[name], before + 1 / 64)  # The new tokens' embeddings too.
    folder = project.output / "model"
    assert AutoTokenizer.from_pretrained(folder).chat_template == CHAT_TEMPLATE
    assert AutoModelForCausalLM.from_pretrained(folder).generation_config.eos_token_id == [1, 0]


def test_another_model_is_no_sibling(project, tmp_path, capsys):
    assert project.run(f"model.instruct={save_base(tmp_path / 'other', tiny_model(hidden_size=16))}") == 2
    assert "have different shapes" in capsys.readouterr().err


def test_a_sibling_may_not_stop_at_a_token_that_the_base_lacks(project, tmp_path, capsys):
    sibling = save_sibling(tmp_path / "sibling")
    grown = AutoTokenizer.from_pretrained(sibling)
    grown.add_special_tokens({"eos_token": "<|end|>"})
    grown.save_pretrained(sibling)
    assert project.run(f"model.instruct={sibling}") == 2
    assert "stops at <|end|>, a token that `model.base` lacks" in capsys.readouterr().err


def with_turn_tokens(folder, **roles):
    """ChatML's end of a turn and a padding token, as a base has them before anything trains them."""
    loaded = AutoTokenizer.from_pretrained(save_base(folder, tiny_model(rows=302)))
    loaded.add_tokens(["<|im_end|>", "<|pad|>"], special_tokens=True)
    loaded.add_special_tokens(roles)
    loaded.chat_template = CHAT_TEMPLATE.replace("</s>", "<|im_end|>")
    loaded.save_pretrained(folder)
    return folder


def test_the_end_of_a_turn_is_a_stop_token(tmp_path):
    write_assistant(with_turn_tokens(tmp_path / "base"), None, None, tmp_path)
    set_stop_tokens(model := tiny_model(), tmp_path)
    assert model.generation_config.eos_token_id == [300, 1]


def test_the_sibling_s_eos_and_padding_are_kept(tmp_path):
    base = with_turn_tokens(tmp_path / "base")
    sibling = with_turn_tokens(tmp_path / "sibling", eos_token="<|im_end|>", pad_token="<|pad|>")
    write_assistant(base, base, sibling, tmp_path)
    set_stop_tokens(model := tiny_model(rows=302), tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    assert (loaded.bos_token, loaded.eos_token, loaded.pad_token) == ("<s>", "<|im_end|>", "<|pad|>")
    assert (model.generation_config.eos_token_id, model.generation_config.pad_token_id) == ([300, 1], 301)
