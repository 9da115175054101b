"""`distilled`: a new token is taught to act as its pieces did, for a base that knows the language.

The model reads snippets twice, once with each new token split into its pieces. The new input embeddings are
fitted so that the hidden states agree where both have read the same text, as in Token Distillation (Dobler et
al., arXiv 2505.20133). Three things make a few snippets for each token enough:

1. The snippets are chosen for the tokens that have been seen least.
2. All tokens share a linear map from their pieces' embeddings, so what one learns helps the others.
3. Steps are whitened by the covariance of all tokens' gradients, as on one side of Shampoo (1802.09568).

`head_fit.py` fits the LM head. The constants were chosen on held-out Spanish with SmolLM2-135M.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from adapt.console import progress
from adapt.embeddings.head_fit import FirstPieceTeacher, decay, with_fitted_head
from adapt.embeddings.interface import Inputs, NewEmbeddings, Pieces
from adapt.errors import AdaptError
from adapt.model.layers import skip_other_layers
from adapt.model.packed import Batch
from adapt.model.scoring import FrozenModel

_DEPTH = 0.4  # The share of the layers that are run. The last layer's states teach less, and cost more.
_SNIPPET_LENGTH, _SNIPPETS_PER_TOKEN, _EPOCHS = 11, 0.75, 2
_MAX_SEARCHED_TOKENS, _CHOOSING_ROUNDS = 5_000_000, 96
_STEPS_PER_EPOCH, _MIN_BATCH, _MAX_BATCH = 192, 16, 64
# The first two are relative to the old embeddings' distance from their mean.
_OWN_STEP, _MAP_LR, _MIXTURE_LR = 0.2, 0.4, 0.04
_RIDGE = 0.1  # Relative to the gradients' mean variance.


def initialize(inputs: Inputs) -> NewEmbeddings:
    if not _keeps_base_ids(inputs):
        raise AdaptError(
            "`embeddings.init: distilled` needs a tokenizer that extends the base's. Set "
            "`tokenizer.method: extend`, or `embeddings.init: auto`."
        )
    return with_fitted_head(inputs, NewEmbeddings(_distill_embeddings(inputs)), FirstPieceTeacher)


def is_promising(inputs: Inputs) -> bool:
    return _keeps_base_ids(inputs) and inputs.base_knows_language


def _keeps_base_ids(inputs: Inputs) -> bool:
    """Tell whether old tokens kept their ids, so that the model can be its own teacher on the pieces."""
    old = inputs.pieces[: inputs.base_tokenizer.size]
    return len(old) == inputs.base_tokenizer.size and all(
        list(pieces) in ([token], []) for token, pieces in enumerate(old)
    )


@torch.no_grad()
def _distill_embeddings(inputs: Inputs) -> Tensor:
    model, pieces = inputs.frozen_copy(), inputs.spellings
    layers = model.packed.layers
    skip_other_layers(layers, layers[: math.ceil(_DEPTH * len(layers))])
    snippets = choose_snippets(inputs, math.ceil(_SNIPPETS_PER_TOKEN * len(inputs.new_ids)))
    snippets = pad(snippets, (1, 0), value=inputs.tokenizer.start_id)
    size = min(max(len(snippets) // _STEPS_PER_EPOCH, _MIN_BATCH), _MAX_BATCH)

    wanted = _teacher_states(model, snippets, pieces, size)
    centre = wanted.mean((0, 1), dtype=torch.float32).to(model.device)
    student = _Student(model, [pieces[token] for token in inputs.new_ids])
    steps = [rows for _ in range(_EPOCHS) for rows in torch.randperm(len(snippets)).split(size)]
    for done, rows in enumerate(progress(steps, desc="Distilling")):
        loss_of = partial(_distance, wanted[rows].to(centre), centre)
        student.step(snippets[rows], loss_of, lr_multiplier=decay(done, len(steps)))
    return student.embeddings(slice(None)).detach().cpu()


def _distance(wanted: Tensor, centre: Tensor, states: Tensor) -> Tensor:
    """Return a sum, because a mean's gradient would underflow in fp16. Whitening the states did worse."""
    return -torch.cosine_similarity(normalize(states[:, 1:], dim=-1) - centre, wanted - centre, dim=-1).sum()


def choose_snippets(inputs: Inputs, count: int) -> Tensor:
    """Choose stretches of the target text in rounds, preferring the new tokens that have been seen least."""
    stretches = torch.from_numpy(inputs.target_stretches(_SNIPPET_LENGTH, _MAX_SEARCHED_TOKENS))
    worth, seen = torch.zeros(inputs.tokenizer.size), torch.zeros(inputs.tokenizer.size)
    worth[inputs.new_ids] = 1
    is_taken = torch.zeros(len(stretches), dtype=torch.bool)
    for part in np.array_split(np.arange(min(count, len(stretches))), _CHOOSING_ROUNDS):
        scores = (worth / (1 + seen))[stretches].sum(1).masked_fill(is_taken, -1)
        # The best stretches often have the same rare tokens, so draw at random from four times as many.
        best = scores.topk(min(4 * len(part), int((~is_taken).sum()))).indices
        taken = best[torch.randperm(len(best))[: len(part)]]
        is_taken[taken] = True
        seen += stretches[taken].flatten().bincount(minlength=len(seen))
    return stretches[is_taken]


def _teacher_states(model: FrozenModel, snippets: Tensor, pieces: Pieces, batch_size: int) -> Tensor:
    """Return the direction of the hidden state after each token's last piece, except the start token's."""
    ends = torch.tensor([len(spelling) for spelling in pieces])[snippets].cumsum(1) - 1
    order, parts = ends[:, -1].argsort(), []
    for rows in order.split(batch_size):
        spelled = [[piece for token in row for piece in pieces[token]] for row in snippets[rows].tolist()]
        input_ids = nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in spelled], batch_first=True)
        states = _read(model, input_ids).cpu()
        parts.append(normalize(states.take_along_dim(ends[rows, 1:, None], dim=1), dim=-1).half())
    return torch.cat(parts)[order.argsort()]


def _read(model: FrozenModel, input_ids: Tensor) -> Tensor:
    position_ids = torch.arange(input_ids.shape[1]).expand_as(input_ids)
    with model.autocast():
        return model.packed.hidden_states(Batch(input_ids, position_ids, input_ids).to(model.device)).float()


class _Student:
    """A new embedding is a mixture of its pieces', plus a linear map of them, plus a part of its own."""

    def __init__(self, model: FrozenModel, pieces: Pieces) -> None:
        self.model, device = model, model.device
        old, columns = model.packed.embeddings.old.float(), model.packed.columns
        first, last = (old[columns[[spelling[n] for spelling in pieces]]] for n in (0, -1))
        mean, centre = model.packed.embeddings.blocks[-1].float(), old.mean(0)
        self.spread = (old - centre).norm(dim=1).median().item()
        self.parts = torch.stack([first - centre, last - centre, mean - centre, centre.expand_as(mean)], 2)
        features = [normalize(part - part.mean(0)) for part in (first, last, mean)]
        self.features = pad(torch.cat(features, 1), (0, 1), value=1)

        width = len(centre)
        self.mixture = torch.tensor([0, 0.4, 0.8, 1], device=device, requires_grad=True)
        self.map = torch.zeros(3 * width + 1, width, device=device, requires_grad=True)
        self.own, self.visits = torch.zeros_like(mean), torch.zeros_like(mean[:, :1])
        groups = [{"params": [self.map]}, {"params": [self.mixture]}]
        self.optimizer = torch.optim.Adam(groups, lr=_MIXTURE_LR, betas=(0.8, 0.95))
        self.steps, self.covariance = 0, torch.zeros(width, width, device=device)

    def embeddings(self, tokens: Tensor | slice) -> Tensor:
        return self.parts[tokens] @ self.mixture + self.features[tokens] @ self.map + self.own[tokens]

    def step(self, input_ids: Tensor, loss_of: Callable[[Tensor], Tensor], lr_multiplier: float) -> None:
        """Update the embeddings. Only those in the batch are computed, so more tokens do not slow a step."""
        table = self.model.packed.embeddings
        places = self.model.packed.columns[input_ids] - len(table.old)
        tokens, inverse = places[places >= 0].unique(return_inverse=True)
        with torch.enable_grad():
            rows = self.embeddings(tokens)
            with table.register_forward_hook(
                lambda _, __, read: read.index_put((places >= 0,), rows[inverse])
            ):
                (gradient,) = torch.autograd.grad(loss_of(_read(self.model, input_ids)), rows)
            gradient = gradient.nan_to_num(0, 0, 0)  # fp16 may overflow.
            rows.backward(gradient)
        # Each token counts equally, however often it was read.
        gradient = normalize(gradient)
        whitening = self._whitening(gradient)
        self.visits[tokens] += 1
        self.own[tokens] -= (
            _OWN_STEP * self.spread * normalize(gradient @ whitening) / self.visits[tokens].sqrt()
        )

        before = self.map.clone()
        self.optimizer.param_groups[0]["lr"] = lr_multiplier * _MAP_LR * self.spread / len(whitening)
        self.optimizer.step()
        self.optimizer.zero_grad()
        change = self.map - before
        whitened = change @ whitening
        self.map.copy_(before + whitened * change.norm() / (whitened.norm() + 1e-12))

    def _whitening(self, gradients: Tensor) -> Tensor:
        """Return the inverse square root of their covariance. It is recomputed at steps 1, 2, 4 and so on."""
        self.covariance += gradients.T @ gradients
        self.steps += 1
        if self.steps.bit_count() == 1:
            variances, axes = torch.linalg.eigh(self.covariance)
            ridged = normalize(variances, p=1, dim=0) * len(axes) + _RIDGE + 2 / self.steps
            self.whitening = axes * ridged.rsqrt() @ axes.T
        return self.whitening
