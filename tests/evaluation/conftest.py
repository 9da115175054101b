import pytest
import torch

from adapt import tokenizer
from adapt.evaluation.models import LoadedModel, Setting
from tests.tiny_models import save_tokenizer, tiny_model


@pytest.fixture
def loaded(tmp_path):
    """Makes a toy model, ready to be examined."""

    def make(family="llama", *, bos=True, **settings):
        vocabulary = tokenizer.load(save_tokenizer(tmp_path / "tokenizer", bos=bos))
        return LoadedModel(
            tiny_model(family, **settings), vocabulary, Setting(torch.device("cpu"), "fp32", 0)
        )

    return make
