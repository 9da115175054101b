"""`embeddings.init: transformers`: every new embedding is almost equal to the mean of the old ones.

This is what `resize_token_embeddings` does, following Hewitt's "Initializing New Word Embeddings for
Pretrained Language Models" (2021). The model's old predictions barely change, but it cannot tell the new
tokens apart. It is the baseline for the other initialisers.
"""

import torch
from torch import Tensor

from adapt.embeddings.interface import Inputs, NewEmbeddings

_VARIANCE_SCALE = 1e-9  # The value that transformers uses.


def initialize(inputs: Inputs) -> NewEmbeddings:
    generator = torch.Generator().manual_seed(inputs.seed)

    def near_mean(parameter: Tensor) -> Tensor:
        old = parameter.detach()[: inputs.base_tokenizer.size].float()
        noise = torch.randn(len(inputs.new_ids), *old.shape[1:], generator=generator)
        return old.mean(0) + _VARIANCE_SCALE**0.5 * old.std(0) * noise

    base = inputs.load_base()
    embedding, head = base.get_input_embeddings(), base.get_output_embeddings()
    return NewEmbeddings(
        input=near_mean(embedding.weight),
        lm_head=None if head.weight is embedding.weight else near_mean(head.weight),
        lm_head_bias=None if head.bias is None else near_mean(head.bias),
    )
