"""An LM head of its own, fitted to a teacher while the embeddings and the layers stay as they are.

One forward pass over the text then serves, and damped Newton steps do the rest. The old tokens that the new
language uses are fitted beside the new ones, and in replay text they are held to what the base predicts. The
method is this project's own.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from adapt.console import progress
from adapt.embeddings.calibrated import States, damped, initialize_gently, language_shift, read_states
from adapt.embeddings.interface import BATCH_TOKENS, Inputs, NewEmbeddings
from adapt.model.loading import copy_model, is_tied
from adapt.model.packed import Batch

# Elsewhere, as for Gemma and Cohere, llama.cpp or vLLM would ignore an LM head of its own.
_UNTIEABLE = ("granite", "llama", "mistral", "phi3", "qwen2", "qwen3", "smollm3")

# Chosen on held-out Spanish, Russian, Kannada and English with SmolLM2-135M.
_EPOCHS, _LEAST_BATCHES, _REPLAY_BATCHES = 3, 8, 24
_TARGET_POSITIONS, _REPLAY_POSITIONS = 256, 96  # In a step.
_REPLAY_WEIGHT = 4
_LEAST_FREQUENCY = 4e-6  # An old token that is less of the text keeps its row.
_FIRST_RIDGE, _RIDGE = 0.01, 0.5  # Of the hidden states' mean variance.
_STEP_SIZE, _CURVATURE, _DAMPING = 0.7, 0.3, 0.6
# The layers predict the word after a gloss, which is half right for another language's word order.
_KEPT_SHARE = 0.5
_OLD_GAP_SHARE = 0.8  # To raise the old tokens all the way costs replay text more than it gains.
_LEAST_OTHER_SHARE = 0.005  # A small corpus has no other token at all, and its gaps would be without bound.
_SHIFT_RIDGE = 0.03
_MEASURED_POSITIONS = 2048
_NEXT_TOKEN_SHARE = 0.15
_TINY = 1e-8


def with_fitted_head(inputs: Inputs, start: NewEmbeddings, teacher: type["BigramTeacher"]) -> NewEmbeddings:
    """Give embeddings that mean something their LM head. One that must stay tied is calibrated gently."""
    model = copy_model(inputs.model)
    start.write_into(model, inputs.new_ids)
    inputs = replace(inputs, model=model)
    if is_tied(model) and not (inputs.may_untie and model.config.model_type in _UNTIEABLE):
        return replace(initialize_gently(inputs), warnings=start.warnings)
    return replace(_fit(inputs, teacher(inputs)), input=start.input, warnings=start.warnings)


@torch.no_grad()
def _fit(inputs: Inputs, teacher: "BigramTeacher") -> NewEmbeddings:
    """Return the rows for the new tokens, and for the old ones of the new language."""
    count = max(math.ceil(teacher.positions_per_token * len(inputs.new_ids) / BATCH_TOKENS), _LEAST_BATCHES)
    target = teacher.read(progress(inputs.target_batches(count), desc="Reading"))
    replay = teacher.read(inputs.fitting_replay_batches(_REPLAY_BATCHES))
    rows, ids = _descend(teacher, teacher.start(target, replay), target, replay).cpu(), teacher.ids.tolist()
    if teacher.model.packed.has_bias:
        return NewEmbeddings(lm_head=rows[:, :-1], lm_head_bias=rows[:, -1], lm_head_ids=ids)
    return NewEmbeddings(lm_head=rows, lm_head_ids=ids)


def _descend(teacher: "BigramTeacher", head: Tensor, target: States, replay: States) -> Tensor:
    inverse = damped(target.moments + replay.moments / 4, _RIDGE).inverse()
    orders = (torch.randperm(len(target.hidden)) for _ in range(_EPOCHS))
    steps = [places for order in orders for places in order.split(_TARGET_POSITIONS)]
    for done, places in enumerate(progress(steps, desc="Fitting the LM head")):
        parts = target[places], replay[torch.randint(len(replay.hidden), (_REPLAY_POSITIONS,))]
        wanted = torch.cat([teacher.in_target(parts[0]), teacher.in_replay(parts[1])])[:, :-1]
        predicted = torch.cat([part.probabilities(head) for part in parts])[:, :-1]
        for probabilities in (wanted, predicted):
            probabilities[len(places) :] *= _REPLAY_WEIGHT
        hidden = torch.cat([part.hidden for part in parts])
        directions = hidden @ inverse
        # Each row's own curvature, so that rare tokens move as fast as common ones, and none overshoots.
        curvature = _CURVATURE * (hidden * directions).sum(1) @ (wanted + predicted) / 2 + _DAMPING
        sizes = _STEP_SIZE * min(1, 2 * (1 - done / len(steps))) / curvature
        with teacher.model.autocast():
            head += ((wanted - predicted) * sizes).T @ directions
    return head


class BigramTeacher:
    """The corpus's bigrams in the new language, and the base in replay text.

    Its distributions have a column for each of `ids`, the old tokens first, and a last one for all others.
    """

    positions_per_token = 0.5

    def __init__(self, inputs: Inputs, also_fitted: Iterable[int] = ()) -> None:
        self.model = model = inputs.frozen_copy()
        self.bigrams = inputs.bigrams.to(model.device)
        frequency, new_ids = self.bigrams.frequency, torch.tensor(inputs.new_ids, device=model.device)
        is_fitted = frequency >= _LEAST_FREQUENCY
        is_fitted[[*also_fitted]], is_fitted[new_ids] = True, False
        old_ids = is_fitted.nonzero()[:, 0]
        self.old, self.ids = len(old_ids), torch.cat([old_ids, new_ids])
        self.columns = new_ids.new_full((len(frequency),), len(self.ids))
        self.columns[self.ids] = torch.arange(len(self.ids), device=model.device)
        self.frequency = frequency.new_zeros(len(self.ids) + 1).index_add_(0, self.columns, frequency)
        self.frequency += _LEAST_FREQUENCY / 10

        self.old_columns = model.packed.columns[old_ids]
        self.old_head = model.packed.lm_head.old[self.old_columns].float()

    def read(self, batches: Iterable[Batch]) -> States:
        return read_states(self.model, batches, self.old_columns)

    def start(self, target: States, replay: States) -> Tensor:
        """The model's own rows, moved so that each token is about as common as it is in the corpus."""
        sample = target[:_MEASURED_POSITIONS]
        wanted = self.frequency[: self.old] / self.frequency[-1].clamp(min=_LEAST_OTHER_SHARE)
        new_frequency = self.frequency[self.old : -1]
        predicted = sample.probabilities(self.old_head).mean(0) + _TINY
        gaps = _OLD_GAP_SHARE * (wanted * predicted[-1] / predicted[:-1]).log()
        old = self.old_head + gaps[:, None] * language_directions(target, replay)[0]

        new = _KEPT_SHARE * self.model.packed.lm_head.blocks[-1]
        gaps = (new_frequency / ((sample.hidden @ new.T).softmax(1).mean(0) + _TINY)).log()
        # The hidden states lie at nearly 1 along this direction, so it serves as a bias.
        constant = torch.linalg.solve(damped(target.moments, _FIRST_RIDGE / 3), target.hidden.mean(0))
        new += (gaps - normalize(new_frequency, p=1, dim=0) @ gaps)[:, None] * constant

        texts = sample, replay[:_MEASURED_POSITIONS]
        beside_old = [replace(text, others=text.logits(old).logsumexp(1)) for text in texts]
        return torch.cat([old, new + language_shift(new, self.ids[self.old :], beside_old, _SHIFT_RIDGE)])

    def in_target(self, states: States) -> Tensor:
        wanted = (1 - _NEXT_TOKEN_SHARE) * normalize(self.weights(states), p=1)
        return wanted.scatter_(1, self.columns[states.targets, None], _NEXT_TOKEN_SHARE, reduce="add")

    def weights(self, states: States) -> Tensor:
        """How likely each column is next in the new language, up to a factor."""
        table = states.hidden.new_full((len(states.hidden), len(self.frequency)), _TINY)
        return self.bigrams.add_to(
            table, states.input_ids[:, None], torch.ones_like(states.others), self.columns
        )

    def in_replay(self, states: States) -> Tensor:
        base = states.probabilities(self.old_head)
        return torch.cat([pad(base[:, :-1], (0, len(self.ids) - self.old)), base[:, -1:]], 1)


def language_directions(target: States, replay: States) -> Tensor:
    """For each of the two texts, a direction along which its hidden states lie at 1, and the other's at 0."""
    means = torch.stack([target.hidden.mean(0), replay.hidden.mean(0)])
    return means @ damped(target.moments + replay.moments, _FIRST_RIDGE).inverse()
