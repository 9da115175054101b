"""Soft targets: the next token, blended with the corpus's trigram distribution as far as that helps.

One next token tells the model about one continuation, and the trigrams tell it of all that the corpus has.
So a small budget goes further. This is label smoothing towards an n-gram model, or distillation (Hinton et
al., arXiv 1503.02531) from one. Held-out text sets the blend, which fades as the model overtakes its teacher.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from adapt.model.lm_head import Loss, Retarget
from adapt.model.ngrams import Ngrams
from adapt.model.packed import Batch, PackedModel
from adapt.registry import TEXT_SOURCES
from adapt.training.job import Job
from adapt.training.objectives import Objective
from adapt.training.plan import PlannedStage

# The trigrams' weight in the best mixture with the model sets the softness, between these two points,
# which were chosen on held-out text with SmolLM2-135M. They earn some weight even beside a far better
# model, which should not be taught them. At the upper point they teach more than the next token does.
_IGNORED_WEIGHT, _TRUSTED_WEIGHT = 0.25, 0.85
_MAX_SOFTNESS = 0.95
_EM_ITERATIONS = 50


class SoftTargets(Objective):
    @classmethod
    def applies(cls, job: Job, stage: PlannedStage) -> bool:
        return job.settings.soft_targets and stage.settings.data in TEXT_SOURCES

    @cached_property
    def trigrams(self) -> Ngrams:
        job = self.job
        tokens = [stream.tokens for stream in job.streams if stream.role == "target"]
        return Ngrams.count(
            tokens, job.config.vocab_size, job.tokenizer.start_id, job.tokenizer.end_id, order=3
        )

    def loss(self, model: PackedModel, batch: Batch) -> Loss:
        """Only the gradient is that of the blend. The loss stays the next token's, so that logs compare."""
        return model.cross_entropy(batch, retarget=self.blend(model, batch))

    def blend(self, model: PackedModel, batch: Batch) -> Retarget | None:
        if not self.softness:
            return None
        assert batch.is_replay is not None
        trigrams = self.trigrams.to(model.columns.device)
        contexts, targets = trigrams.contexts(batch), model.columns[batch.at_targets(batch.targets)]
        counts = trigrams.count_followers(contexts)
        # The counts are of target text, so replay text and pairs keep their next token.
        shares = batch.at_targets((self.softness * ~batch.is_replay)[:, None].expand_as(batch.targets))

        def blend(gradient: Tensor, chunk: slice) -> None:
            gradient.scatter_add_(1, targets[chunk, None], shares[chunk, None])
            trigrams.add_to(gradient, contexts[chunk], -shares[chunk], model.columns, counts[chunk])

        return blend

    def update(self, held_out: Sequence[Batch], token_losses: Tensor) -> None:
        self.softness = choose_softness((-token_losses).exp(), self.trigrams.probabilities(held_out))


def choose_softness(model_probs: Tensor, ngram_probs: Tensor) -> float:
    """Find by EM the n-grams' weight in the best mixture of the two, and map it to a softness."""
    model, ngrams = model_probs.double().clamp(min=1e-30), ngram_probs.double()
    weight = 0.5
    for _ in range(_EM_ITERATIONS):
        weight = (weight * ngrams / (weight * ngrams + (1 - weight) * model)).mean().item()
    return float(np.interp(weight, (_IGNORED_WEIGHT, _TRUSTED_WEIGHT), (0, _MAX_SOFTNESS)))
