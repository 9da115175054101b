import pytest
import torch

from adapt import tokenizer
from adapt.model.inference import LoadedModel, Setting
from tests.evaluation.families import toy_model
from tests.tiny_models import save_tokenizer


@pytest.fixture
def toy(tmp_path):
    """Makes a toy model, loaded for evaluation."""

    def make(family="llama", *, bos=True, precision="fp32", **settings):
        model = toy_model(family, **settings).to({"fp32": torch.float32, "bf16": torch.bfloat16}[precision])
        loaded_tokenizer = tokenizer.load(save_tokenizer(tmp_path / "tokenizer", bos=bos))
        return LoadedModel(model, loaded_tokenizer, Setting(torch.device("cpu"), precision, 0))

    return make
