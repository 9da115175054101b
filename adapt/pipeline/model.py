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
from adapt.pipeline.replay import replay_warnings
from adapt.recipe.training import MACHINE_KEYS
from adapt.training.checkpoint_list import checkpoint_to_deliver

if TYPE_CHECKING:
    from adapt.training.job import Job


def model_is_current(prepared: Prepared, folder: RunFolder) -> bool:
    return is_current(folder.model, _model_fingerprint(prepared))


def write_model(prepared: Prepared, folder: RunFolder, job: "Job") -> None:
    def write(draft: Path) -> Json:
        steps, (step, warnings) = job.plan.steps, _step_to_deliver(job)
        for warning in warnings:
            log.warning("%s", warning)
        warnings += replay_warnings(prepared.recipe, folder)  # These were logged before training.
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


def _step_to_deliver(job: "Job") -> tuple[int, list[str]]:
    """With a warning, if training went on past its best."""
    chats = [stage.steps.start for stage in job.plan.stages if stage.settings.data == "chat"]
    on_text = min(chats, default=job.plan.steps)
    best = checkpoint_to_deliver(job.checkpoints, on_text).step if on_text else 0
    # Conversations are meant to move the model away from plain text, so their last step counts.
    step = job.plan.steps if chats else best
    if best == on_text:
        return step, []
    outcome = "and the chat stage builds on the last" if chats else "so the model is the one of that step"
    return step, [
        f"Held-out text scored best at step {best} of {on_text}, {outcome}. "
        "A smaller budget or rate, or more text, would avoid the overfitting."
    ]


def _model_fingerprint(prepared: Prepared) -> Fingerprint:
    assert prepared.record
    return prepared.record.inputs | keys_of("training", prepared.record.resolved, exclude=MACHINE_KEYS)
