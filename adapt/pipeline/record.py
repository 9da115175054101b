"""`training.json`: what the checkpoints were trained with, and so which recipes may go on from them."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from adapt.errors import AdaptError
from adapt.files import read_json, write_json
from adapt.pipeline.folder import Fingerprint, RunFolder
from adapt.recipe.training import Stage, Training
from adapt.training.checkpoint_list import latest_checkpoint
from adapt.training.plan import Plan

_SHARED_KEYS = ("sequence_length", "batch_tokens", "max_grad_norm")


@dataclass(frozen=True)
class Record:
    inputs: Fingerprint
    asked: Training
    resolved: Training
    """Kept beside what was asked, so that a later release with other defaults resumes the same plan."""
    run_id: str
    """W&B's name for the run."""

    @classmethod
    def read(cls, folder: RunFolder) -> "Record | None":
        if not folder.training.exists():
            return None
        stored = read_json(folder.training)
        return cls(
            stored["inputs"], Training(**stored["asked"]), Training(**stored["resolved"]), stored["run_id"]
        )

    def write(self, folder: RunFolder) -> None:
        settings = {"asked": self.asked.chosen(), "resolved": self.resolved.model_dump(mode="json")}
        write_json(folder.training, {"run_id": self.run_id, "inputs": self.inputs, **settings})

    def stages_begun(self, folder: RunFolder) -> int:
        """How many stages have left work that a changed recipe would invalidate."""
        plan, latest = Plan.of(self.resolved), latest_checkpoint(folder.checkpoints)
        done = latest.step if latest else plan.steps if folder.model.exists() else 0
        return sum(stage.steps.start < done for stage in plan.stages)

    def changed_settings(self, new: Training, begun: int) -> Iterator[str]:
        """The keys that say neither what was asked before nor what that resolved to."""
        for key in _SHARED_KEYS:
            if getattr(new, key) not in (getattr(self.asked, key), getattr(self.resolved, key)):
                yield f"training.{key}"
        if new.stages is None:
            if self.asked.stages is not None:
                yield "training.stages"
            elif new.tokens != self.asked.tokens:
                yield "training.tokens"
            return
        if len(new.stages) < begun:
            yield "training.stages"
        for number, (stage, resolved) in enumerate(
            zip(new.stages[:begun], self.resolved.stages or (), strict=False)
        ):
            asked = self.asked.stages[number] if self.asked.stages else resolved
            for key in Stage.model_fields:
                # `tokens` and `epochs` are two spellings of one budget.
                fields = {"tokens", "epochs"} if key in ("tokens", "epochs") else {key}
                now, *before = (each.model_dump(include=fields) for each in (stage, asked, resolved))
                if now not in before and getattr(stage, key) != getattr(asked, key):
                    yield f"training.stages.{number}.{key}"

    def continued_by(self, new: Training, begun: int) -> Training:
        """The new settings, with what has been trained as it was resolved then."""
        stages = self.resolved.stages or ()
        if new.stages is not None:
            stages = stages[:begun] + new.stages[begun:]
        kept = {key: getattr(self.resolved, key) for key in _SHARED_KEYS}
        return new.model_copy(update={**kept, "tokens": None, "stages": stages})


def new_run_id() -> str:
    return uuid.uuid4().hex[:12]


def refuse_changes(keys: list[str], folder: RunFolder) -> None:
    if keys:
        raise AdaptError(
            f"The training in {folder.root} was done with another {', '.join(keys)}.\nPut that back to "
            "resume "
            f"({folder.recipe.name} there has the old settings), choose another `output`, or pass --restart, "
            "which moves the old training aside and deletes nothing."
        )
