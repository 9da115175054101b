"""The plain model that training ends in."""

from pathlib import Path
from typing import TYPE_CHECKING

from adapt import tokenizer
from adapt.files import Json
from adapt.pipeline.fingerprints import keys_of
from adapt.pipeline.folder import Fingerprint, RunFolder, ensure, is_current
from adapt.pipeline.preparation import Prepared
from adapt.recipe.training import MACHINE_KEYS

if TYPE_CHECKING:
    from adapt.training.job import Job


def model_is_current(prepared: Prepared, folder: RunFolder) -> bool:
    return is_current(folder.model, _model_fingerprint(prepared))


def write_model(prepared: Prepared, folder: RunFolder, job: "Job") -> None:
    from adapt.training.weights import export

    def write(draft: Path) -> Json:
        steps = job.plan.steps
        export(steps, job.plan, folder.initial, folder.checkpoints, draft)
        tokenizer.verify(draft, job.held_out["target"])
        mix = job.mixture.tokens_before(job.plan.rows(steps).start)
        return {"steps": steps, "tokens": mix.total(), "mix": dict(mix)}

    ensure(folder.model, _model_fingerprint(prepared), write)


def _model_fingerprint(prepared: Prepared) -> Fingerprint:
    assert prepared.record
    return prepared.record.inputs | keys_of("training", prepared.record.resolved, exclude=MACHINE_KEYS)
