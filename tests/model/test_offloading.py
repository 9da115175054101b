import pytest
import torch

from adapt.evaluation.likelihood import kv_cache_is_exact
from adapt.model import offloading
from adapt.model.inference import LoadedModel, Setting
from tests.tiny_models import save_base, tiny_model


@pytest.mark.gpu("T4")
def test_a_model_larger_than_the_gpu_gives_the_same_results(tmp_path, monkeypatch):
    save_base(tmp_path, tiny_model(num_hidden_layers=4).bfloat16())
    setting, prompt = Setting.choose("fp16"), torch.arange(5, device="cuda")[None]
    whole = LoadedModel.load(tmp_path, setting).model
    room = offloading._WORKING_BYTES + 2 * whole.num_parameters() + 4 * whole.lm_head.weight.numel()
    layer_bytes = sum(weight.nbytes for weight in whole.model.layers[0].parameters())
    monkeypatch.setattr(offloading, "memory_available", lambda _: room - layer_bytes - 1)
    loaded = LoadedModel.load(tmp_path, setting)

    assert torch.equal(loaded.model(prompt).logits, whole(prompt).logits)
    assert torch.equal(*(model.generate(prompt, max_new_tokens=4) for model in (loaded.model, whole)))
    assert kv_cache_is_exact(loaded)
    devices = [layer.mlp.up_proj.weight.device.type for layer in loaded.model.model.layers]
    assert devices == ["cuda", "cuda", "cpu", "cpu"]
