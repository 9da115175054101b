"""Any checkpoint of a run as a plain model."""

from pathlib import Path

from adapt.errors import AdaptError
from adapt.files import atomic_folder
from adapt.pipeline.folder import RunFolder
from adapt.pipeline.record import Record
from adapt.training.checkpoint_list import best_checkpoint, list_checkpoints
from adapt.training.plan import Plan


def export_checkpoint(run: Path, wanted: str | None, destination: Path) -> int:
    """`wanted` is a step, `best`, or None for the latest. Returns the step."""
    folder = RunFolder(run)
    folder.read_pins()  # Refuses a later release's format.
    record, steps = (
        Record.read(folder),
        [checkpoint.step for checkpoint in list_checkpoints(folder.checkpoints)],
    )
    if not (record and steps):
        raise AdaptError(f"{run} holds no checkpoint. Give the folder of a run that has trained.")
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise AdaptError(f"{destination} is not empty. Give a new folder.")
    best = best_checkpoint(folder.checkpoints)
    choices = {
        None: steps[-1],
        **({"best": best.step} if best else {}),
        **{str(step): step for step in steps},
    }
    step = choices.get(wanted and wanted.removeprefix("step-").lstrip("0"))
    if step is None:
        raise AdaptError(f"{run} has no checkpoint {wanted}. It has: {', '.join(filter(None, choices))}.")

    from adapt.training.weights import export

    with atomic_folder(destination.resolve()) as draft:
        export(step, Plan.of(record.resolved), folder.initial, folder.checkpoints, draft)
    return step
