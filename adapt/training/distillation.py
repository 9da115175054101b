"""Distillation on replay text: the model is held to what it predicted before training, not to the next token.

This is Learning without Forgetting (Li and Hoiem, arXiv 1606.09282). The next token pulls the model towards
the replay corpus, and adds noise. The teacher's whole distribution pulls it only back, wherever it has moved.
Target text keeps its soft targets, since there the teacher knows no more than the model starts with.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.distributed.fsdp import FSDPModule

from adapt.model.attention import choose_attention
from adapt.model.hardware import Hardware, autocast, cast_weights, send
from adapt.model.lm_head import Loss
from adapt.model.loading import load_model
from adapt.model.packed import Batch, PackedModel
from adapt.training.job import Job
from adapt.training.plan import PlannedStage
from adapt.training.soft_targets import SoftTargets

# The teacher's gradient has none of the next token's noise, so it can weigh more than its share of the batch.
REPLAY_WEIGHT = 4
_TOKENS_AT_ONCE = 128  # So that the teacher's logits add little to the loss's own.


class Distillation(SoftTargets):
    _copy: PackedModel | None = None
    """The teacher, which is `initial/`. Without one, it is the model less its LoRA adapters."""

    @classmethod
    def applies(cls, job: Job, stage: PlannedStage) -> bool:
        return job.distills(stage)

    def begin(self, stage: PlannedStage, hardware: Hardware) -> None:
        if stage.settings.train == "lora":
            return
        self._copy = copy = PackedModel(load_model(self.job.folder.initial), self.job.new_ids)
        cast_weights(copy.requires_grad_(False).parameters(), hardware.precision)
        copy.to(hardware.device)
        self._autocast = partial(autocast, hardware.device, hardware.precision)  # FSDP has none around it.
        choose_attention(copy.backbone, hardware.device, hardware.precision, self.job.plan.sequence_length)

    def loss_on(self, batch: Batch) -> Callable[[PackedModel, Batch], Loss]:
        assert batch.is_replay is not None
        is_taught = batch.is_replay if batch.is_pair is None else batch.is_replay & ~batch.is_pair
        places = batch.at_targets(is_taught[:, None].expand_as(batch.targets)).nonzero()[:, 0]
        rows = is_taught if is_taught.any() else slice(1)
        replay = Batch(batch.input_ids[rows], batch.position_ids[rows], batch.targets[rows])
        return partial(self._loss, replay, places)

    def _loss(self, replay: Batch, places: Tensor, model: PackedModel, batch: Batch) -> Loss:
        """`places` are those of `replay`'s targets among the batch's. Both are on the host."""
        # Without a copy, FSDP's ranks must make the teacher's pass together, replay text or not.
        if not len(places) and not (isinstance(model, FSDPModule) and self._copy is None):
            return self.loss(model, batch)
        replay = replay.to(device := model.columns.device)
        with self._teacher(model) as teacher, torch.no_grad(), torch.compiler.set_stance("force_eager"):
            hidden = replay.at_targets(teacher.hidden_states(replay))
        targets, on_device = model.columns[replay.at_targets(replay.targets)], send(places, device)
        blend = self.blend(model, batch)

        def distill(gradient: Tensor, chunk: slice) -> None:
            if blend:
                blend(gradient, chunk)
            first, end = torch.searchsorted(places, torch.tensor([chunk.start, chunk.stop])).tolist()
            for start in range(first, end, _TOKENS_AT_ONCE):
                part = slice(start, min(start + _TOKENS_AT_ONCE, end))
                change = _from_next_token_to_teacher(teacher, hidden[part], targets[part])
                rows = on_device[part] - chunk.start
                gradient[:, : change.shape[1]].index_add_(0, rows, change)
                gradient[rows] *= REPLAY_WEIGHT

        return model.cross_entropy(batch, retarget=distill)

    @contextmanager
    def _teacher(self, model: PackedModel) -> Iterator[PackedModel]:
        if self._copy is not None:
            with self._autocast():
                yield self._copy
            return
        from peft.helpers import rescale_adapter_scale

        with rescale_adapter_scale(model, 0):
            yield model

    def update(self, held_out: Sequence[Batch], token_losses: Tensor) -> None:
        if self.job.settings.soft_targets:
            super().update(held_out, token_losses)


def _from_next_token_to_teacher(teacher: PackedModel, hidden: Tensor, targets: Tensor) -> Tensor:
    """What to add to the gradient of the old tokens' logits.

    The teacher knows only those, so the text itself says when a new token comes.
    """
    head = teacher.lm_head.old
    logits = (hidden.to(head) @ head.T).float()
    if teacher.softcap:
        logits = torch.tanh(logits / teacher.softcap) * teacher.softcap
    change = logits.softmax(1).neg_().scatter_(1, targets[:, None].clamp(max=len(head) - 1), 1, reduce="add")
    return change * (targets < len(head))[:, None]
