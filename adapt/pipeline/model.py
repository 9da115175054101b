"""The plain model that training ends in."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from adapt import tokenizer
from adapt.console import log
from adapt.files import Json
from adapt.pipeline.fingerprints import keys_of
from adapt.pipeline.folder import Fingerprint, RunFolder, ensure, is_current
from adapt.pipeline.preparation import Prepared
from adapt.recipe.training import MACHINE_KEYS
from adapt.training.checkpoint_list import checkpoint_to_deliver

if TYPE_CHECKING:
    from adapt.training.job import Job


def model_is_current(prepared: Prepared, folder: RunFolder) -> bool:
    return is_current(folder.model, _model_fingerprint(prepared))


def write_model(prepared: Prepared, folder: RunFolder, job: "Job") -> None:
    def write(draft: Path) -> Json:
        steps, warnings = job.plan.steps, []
        # Conversations are meant to move the model away from plain text.
        step = steps if job.plan.rows_of("chat") else checkpoint_to_deliver(folder.checkpoints).step
        if step < steps:
            warnings.append(
                f"Held-out text scored best at step {step} of {steps}, so the model is the one of that step. "
                "A smaller budget or rate, or more text, would avoid the overfitting."
            )
            log.warning("%s", warnings[0])
        job.lineage.export(step, draft)
        tokenizer.verify(draft, job.held_out["target"])
        mix = job.mixture.tokens_before(job.plan.rows_of("text"))
        mix += Counter(chat=job.plan.rows_of("chat") * job.mixture.row_tokens)
        return {
            "steps": steps,
            "delivered_step": step,
            "tokens": mix.total(),
            "mix": dict(mix),
            "warnings": warnings,
        }

    ensure(folder.model, _model_fingerprint(prepared), write)


def _model_fingerprint(prepared: Prepared) -> Fingerprint:
    assert prepared.record
    return prepared.record.inputs | keys_of("training", prepared.record.resolved, exclude=MACHINE_KEYS)
