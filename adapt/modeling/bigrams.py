"""What follows each token in the corpus, smoothed as by Kneser and Ney.

On a small budget, most of what a model lacks in a new language is these counts. They start the new
rows off, and they stand in for the next token as a target until the model has overtaken them.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from adapt.modeling.loss import Soften

_DISCOUNT = 0.75
_MOST_TOKENS = 20_000_000
_STRETCH = 4096


class Bigrams(nn.Module):
    """A sparse table of discounted chances. What a context leaves over goes to `fallback`."""

    pairs: Tensor
    chances: Tensor
    starts: Tensor
    leftover: Tensor
    fallback: Tensor
    frequency: Tensor

    def __init__(self, contexts: Tensor, tokens: Tensor, size: int) -> None:
        super().__init__()
        self.size = size
        pairs, counts = torch.unique(contexts * size + tokens, return_counts=True)
        totals = torch.bincount(contexts, minlength=size)
        followers = torch.bincount(pairs // size, minlength=size)
        # A token that follows many different ones is likely after yet another.
        variety = torch.bincount(pairs % size, minlength=size).float()
        tables = {
            "pairs": pairs,
            "chances": (counts - _DISCOUNT) / totals[pairs // size],
            "starts": nn.functional.pad(followers.cumsum(0), (1, 0)),
            "leftover": torch.where(totals > 0, _DISCOUNT * followers / totals, 1),
            "fallback": variety / variety.sum(),
            "frequency": torch.bincount(tokens, minlength=size) / len(tokens),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    @classmethod
    def count(cls, streams: Sequence[np.ndarray], size: int, start_id: int, end_id: int) -> "Bigrams":
        """From token streams or, if those are long, from stretches spread evenly through them."""
        stride = _STRETCH * max(1, -(-sum(map(len, streams)) // _MOST_TOKENS))
        places = [(np.arange(0, len(s), stride)[:, None] + np.arange(_STRETCH)).ravel() for s in streams]
        places = [at[at < len(stream)] for at, stream in zip(places, streams, strict=True)]
        contexts, tokens = (
            torch.from_numpy(
                np.concatenate([s[at - lag] for at, s in zip(places, streams, strict=True)])
            ).long()
            for lag in (1, 0)
        )
        return cls(torch.where(contexts == end_id, start_id, contexts), tokens, size)

    def chance(self, contexts: Tensor, tokens: Tensor) -> Tensor:
        contexts, tokens = contexts.to(self.pairs.device), tokens.to(self.pairs.device)
        wanted = contexts * self.size + tokens
        at = torch.searchsorted(self.pairs, wanted).clamp(max=len(self.pairs) - 1)
        return (self.pairs[at] == wanted) * self.chances[at] + self.leftover[contexts] * self.fallback[tokens]

    def add_to(self, table: Tensor, contexts: Tensor, weights: Tensor, columns: Tensor) -> Tensor:
        """Add to each row its context's distribution, weighted. `columns` has each token's column."""
        first, lengths = self.starts[contexts], self.starts[contexts + 1] - self.starts[contexts]
        rows = torch.repeat_interleave(lengths * (weights != 0))
        at = first[rows] + torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        table.index_put_(
            (rows, columns[self.pairs[at] % self.size]), weights[rows] * self.chances[at], accumulate=True
        )
        fallback = table.new_zeros(table.shape[1]).index_add_(0, columns, self.fallback)
        return table.addr_(weights * self.leftover[contexts], fallback)


class SoftTargets:
    """For each row of a batch, the share of its targets that the counts stand in for."""

    def __init__(self, bigrams: Bigrams, shares: Tensor) -> None:
        self.bigrams, self.shares = bigrams, shares

    def softener(self, inputs: Tensor, scored: Tensor, targets: Tensor, columns: Tensor) -> Soften:
        """`targets` are the columns of the scored positions' next tokens."""
        self.bigrams.to(inputs.device)
        contexts, shares = inputs[scored], self.shares.to(inputs.device)[:, None].expand_as(inputs)[scored]

        def soften(error: Tensor, chunk: slice) -> None:
            error.scatter_add_(1, targets[chunk, None], shares[chunk, None])
            self.bigrams.add_to(error, contexts[chunk], -shares[chunk], columns)

        return soften
