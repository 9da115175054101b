"""A model's answers to a task."""

from collections.abc import Sequence

from adapt.console import progress
from adapt.evaluation.likelihood import ending_losses
from adapt.evaluation.models import LoadedModel
from adapt.evaluation.tasks import Exam, Example, joined
from adapt.evaluation.writing import write
from adapt.files import Json

_BATCH = 16
# A translation that runs on is cut at this many times its reference's length.
_LONGEST_TRANSLATION = 2


def answer(model: LoadedModel, exam: Exam, label: str) -> Json:
    """The `answers`, and how many examples were `truncated` to fit the model's context."""
    # A batch of translations takes as long as its longest.
    pending = sorted(dict.fromkeys(exam.examples), key=lambda example: len(example.solved))
    outcomes: dict[Example, tuple[int | str, bool]] = {}
    with progress(total=len(pending), desc=label, unit="example") as bar:
        for first in range(0, len(pending), _BATCH):
            batch = pending[first : first + _BATCH]
            if exam.is_translation:
                outcomes.update(zip(batch, _translate(model, exam.preamble, batch), strict=True))
            else:
                outcomes.update((example, _choose(model, exam.preamble, example)) for example in batch)
            bar.update(len(batch))
    answers, cuts = zip(*(outcomes[example] for example in exam.examples), strict=True)
    return {"answers": list(answers), "truncated": sum(cuts)}


def _choose(model: LoadedModel, preamble: str, example: Example) -> tuple[int, bool]:
    losses, cut = ending_losses(model, [preamble + joined(example.prompt, each) for each in example.choices])
    return losses.index(min(losses)), cut


def _translate(model: LoadedModel, preamble: str, examples: Sequence[Example]) -> list[tuple[str, bool]]:
    """The likeliest token each time, to the end of the line."""
    limits = [_LONGEST_TRANSLATION * len(example.solved.encode()) for example in examples]
    # The space before a word belongs to its first token, so the model must be left to write it.
    rows = model.vocabulary.encode([preamble + example.prompt.rstrip(" ") for example in examples])
    room = min(max(limits), max(model.context - 1 - max(map(len, rows)), model.context // 2))
    openings = [model.opening(ids, room) for ids in rows]
    written = write(
        model, openings, room, 0, lambda row, data: b"\n" in data.lstrip() or len(data) >= limits[row]
    )
    return [
        (each.text.strip().partition("\n")[0], len(opening) <= len(ids))
        for each, opening, ids in zip(written, openings, rows, strict=True)
    ]
