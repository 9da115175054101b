"""Embedding matrices for a changed vocabulary."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

Pieces = Sequence[Sequence[int]]
"""For each token, the ids of the base's tokens that spell it."""

_TIE_BREAKING_NOISE = 0.05


def pieces_with_rows(model: PreTrainedModel, pieces: Pieces) -> Pieces:
    """A few bases declare tokens that they have no row for."""
    rows = len(model.get_input_embeddings().weight)
    return [[piece for piece in spelling if piece < rows] for spelling in pieces]


def new_token_ids(pieces: Pieces) -> list[int]:
    """The tokens that are not simply one of the base's."""
    return [token for token, spelling in enumerate(pieces) if len(spelling) != 1]


def subword_mean(matrix: Tensor, pieces: Pieces, base_size: int, generator: torch.Generator) -> Tensor:
    """Each row as the mean of its pieces' rows or, with no pieces, of all but the padding rows."""
    known = matrix[:base_size].float().reshape(min(base_size, len(matrix)), -1)
    flat = torch.tensor([piece for spelling in pieces for piece in spelling], dtype=torch.long)
    lengths = torch.tensor([len(spelling) for spelling in pieces])
    rows = torch.nn.functional.embedding_bag(flat, known, lengths.cumsum(0) - lengths, mode="mean")
    rows[lengths == 0] = known.mean(0)

    # Anagrams have one mean, and would start as tokens that the model cannot tell apart.
    bags = [tuple(sorted(spelling)) for spelling in pieces]
    counts = Counter(bags)
    alike = torch.tensor([len(bag) != 1 and (counts[bag] > 1 or not bag) for bag in bags])
    noise = torch.randn(int(alike.sum()), known.shape[1], generator=generator)
    rows[alike] += _TIE_BREAKING_NOISE * known.std(0) * noise
    return rows.reshape(len(pieces), *matrix.shape[1:]).to(matrix.dtype)


@torch.no_grad()
def replace_vocabulary(model: PreTrainedModel, pieces: Pieces, base_size: int, seed: int) -> None:
    """Give the model a row for each token. An extended matrix keeps the padding rows that stay unused."""
    generator = torch.Generator().manual_seed(seed)
    filled = [subword_mean(matrix, pieces, base_size, generator) for matrix in token_matrices(model)]
    extends = len(pieces) >= base_size
    size = max(len(pieces), len(model.get_input_embeddings().weight)) if extends else len(pieces)
    model.get_input_embeddings().padding_idx = None  # It may lie beyond a smaller vocabulary.
    model.resize_token_embeddings(size, mean_resizing=False)
    for matrix, rows in zip(token_matrices(model), filled, strict=True):
        matrix[: len(rows)] = rows


@torch.no_grad()
def flatten_new_rows(model: PreTrainedModel, new_ids: list[int], base_size: int, seed: int) -> None:
    """As transformers' `resize_token_embeddings` leaves them: all but equal to the mean row."""
    generator = torch.Generator().manual_seed(seed)
    for matrix in token_matrices(model):
        known = matrix[:base_size].float()
        noise = torch.randn(len(new_ids), *known.shape[1:], generator=generator)
        matrix[new_ids] = (known.mean(0) + 1e-9**0.5 * known.std(0) * noise).to(matrix.dtype)


def token_matrices(model: PreTrainedModel) -> list[Tensor]:
    """Every parameter that has a row for each token, once."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    return list(dict.fromkeys([*embedding.parameters(), *head.parameters()]))
