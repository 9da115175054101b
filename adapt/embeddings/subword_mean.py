"""`subword_mean`: a new token's embedding is the mean of those of the base's tokens that spell it.

This is Fast Vocabulary Transfer (Gee et al., 2022). It needs no text and no forward pass, and keeps
something of a word's meaning, so resizing always does it, and the other initialisers start from it.
"""

from collections import Counter

import torch
from torch import Tensor
from transformers import PreTrainedModel

from adapt.embeddings.interface import Inputs, NewEmbeddings, Pieces
from adapt.model.layers import per_layer_embeddings, text_backbone

# Relative to each dimension's standard deviation. It tells two tokens apart, and leaves both near the mean.
_TIE_BREAKING_NOISE = 0.05


def initialize(inputs: Inputs) -> NewEmbeddings:
    """Change nothing, because `resize_embeddings` has already written the means."""
    return NewEmbeddings()


@torch.no_grad()
def resize_embeddings(model: PreTrainedModel, pieces: Pieces, base_size: int, seed: int) -> None:
    """Give each token the mean of its pieces, in every parameter that is indexed by token id.

    A matrix may be padded beyond the `base_size` tokens. An extended matrix keeps any unused padding.
    """
    if table := per_layer_embeddings(text_backbone(model)):
        # Gemma 3n's is shorter than its vocabulary, and the tokens beyond it read its first row.
        missing = len(model.get_input_embeddings().weight) - len(table.weight)
        table.weight.data = torch.cat([table.weight, table.weight[:1].expand(missing, -1)])
        table.padding_idx = None
    generator = torch.Generator().manual_seed(seed)
    means = [_subword_means(matrix, pieces, base_size, generator) for matrix in token_parameters(model)]
    is_extension = len(pieces) >= base_size
    size = max(len(pieces), len(model.get_input_embeddings().weight)) if is_extension else len(pieces)
    model.get_input_embeddings().padding_idx = None  # It may lie beyond a smaller vocabulary.
    model.resize_token_embeddings(size, mean_resizing=False)
    for matrix, values in zip(token_parameters(model), means, strict=True):
        matrix[: len(values)] = values


def embedded_pieces(model: PreTrainedModel, pieces: Pieces) -> Pieces:
    """Drop the pieces that have no embedding: a few bases declare such tokens."""
    vocab_size = len(model.get_input_embeddings().weight)
    return [[piece for piece in spelling if piece < vocab_size] for spelling in pieces]


def token_parameters(model: PreTrainedModel) -> list[Tensor]:
    """Return every parameter that is indexed by token id, once."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    modules = filter(None, (embedding, head, per_layer_embeddings(text_backbone(model))))
    return list(dict.fromkeys(parameter for module in modules for parameter in module.parameters()))


def _subword_means(matrix: Tensor, pieces: Pieces, base_size: int, generator: torch.Generator) -> Tensor:
    """Return the mean of each token's pieces. A token with none gets the mean of all the base's tokens."""
    known = matrix[:base_size].float().reshape(min(base_size, len(matrix)), -1)
    flat = torch.tensor([piece for spelling in pieces for piece in spelling], dtype=torch.long)
    lengths = torch.tensor([len(spelling) for spelling in pieces])
    means = torch.nn.functional.embedding_bag(flat, known, lengths.cumsum(0) - lengths, mode="mean")
    means[lengths == 0] = known.mean(0)

    # Anagrams have the same mean, and would start as tokens that the model cannot tell apart.
    bags = [tuple(sorted(spelling)) for spelling in pieces]
    counts = Counter(bags)
    alike = torch.tensor([len(bag) != 1 and (counts[bag] > 1 or not bag) for bag in bags])
    noise = torch.randn(int(alike.sum()), known.shape[1], generator=generator)
    means[alike] += _TIE_BREAKING_NOISE * known.std(0) * noise
    return means.reshape(len(pieces), *matrix.shape[1:]).to(matrix.dtype)
