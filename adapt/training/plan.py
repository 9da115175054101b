"""The training settings with every blank filled, scaled to the corpus and the model."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from adapt.errors import AdaptError
from adapt.recipe.training import (
    DEFAULT_CHAT_STAGE,
    DEFAULT_EPOCHS,
    DEFAULT_NEW_ROWS_SHARE,
    DEFAULT_RANK,
    DEFAULT_RATES,
    DEFAULT_SCRATCH_RATE,
    LARGE_BUDGET,
    MOST_GRAFTED_RATE,
    Stage,
    Training,
    default_backbone_rate,
)

_STEPS_WANTED = 500
_FINAL_RATE_SHARE = 0.1
_CHAT_LENGTH = 1024
_WATCHES_PER_STAGE = 8


@dataclass(frozen=True)
class Circumstances:
    """What defaults are derived from."""

    epoch_tokens: int
    """Training tokens, replay included, in which the target text passes once."""
    context: int | None
    width: int
    has_new_rows: bool
    from_scratch: bool
    chat_rows: Callable[[int], int] | None = None
    """How many rows of a given length the conversations fill."""
    grafted: bool = False

    def new_rows_rate(self, for_blank_rows: float | None) -> float | None:
        if not (for_blank_rows and self.has_new_rows):
            return None
        return min(for_blank_rows, MOST_GRAFTED_RATE) if self.grafted else for_blank_rows


@dataclass(frozen=True)
class PlannedStage:
    settings: Stage
    number: int
    steps: range
    """Counted through the whole run, from 0."""
    lr: float
    embedding_lr: float
    steps_on_data: int = 0
    """How many steps earlier stages took on the same kind of data, which goes on where they left it."""

    def is_watched(self, done: int) -> bool:
        """Whether held-out text is scored now. That steers training, so the plan alone decides."""
        interval = min(max(len(self.steps) // _WATCHES_PER_STAGE, 10), 200)
        return (self.steps.stop - done) % interval == 0

    def rate_share(self, step: int) -> float:
        """A linear rise to the peak rate, then a cosine fall to a tenth of it."""
        done, warmup = step - self.steps.start, math.ceil(self.settings.warmup * len(self.steps))
        if done < warmup:
            return (done + 1) / warmup
        cosine = (1 + math.cos(math.pi * (done - warmup) / (len(self.steps) - warmup))) / 2
        return _FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * cosine


@dataclass(frozen=True)
class Plan:
    sequence_length: int
    step_rows: int
    stages: tuple[PlannedStage, ...]

    @classmethod
    def of(cls, resolved: Training) -> "Plan":
        assert resolved.sequence_length and resolved.batch_tokens and resolved.stages
        stages, first = [], 0
        taken: Counter[str] = Counter()
        for number, stage in enumerate(resolved.stages):
            assert stage.tokens and stage.lr
            steps = range(first, first + math.ceil(stage.tokens / resolved.batch_tokens))
            stages.append(
                PlannedStage(
                    stage, number, steps, stage.lr, stage.embedding_lr or stage.lr, taken[stage.data]
                )
            )
            taken[stage.data] += len(steps)
            first = steps.stop
        return cls(resolved.sequence_length, resolved.batch_tokens // resolved.sequence_length, tuple(stages))

    @property
    def steps(self) -> int:
        return self.stages[-1].steps.stop

    @property
    def batch_tokens(self) -> int:
        return self.step_rows * self.sequence_length

    def rows(self, stage: PlannedStage, step: int) -> range:
        """The rows of the stage's data that a step trains on."""
        first = (stage.steps_on_data + step - stage.steps.start) * self.step_rows
        return range(first, first + self.step_rows)

    def rows_of(self, data: str) -> int:
        return self.step_rows * sum(len(stage.steps) for stage in self.stages if stage.settings.data == data)


def resolve(settings: Training, given: Circumstances) -> Training:
    stages = settings.stages or _default_stages(settings.tokens, given)
    if given.chat_rows and not any(stage.data == "chat" for stage in stages):
        stages = (*stages, DEFAULT_CHAT_STAGE)
    budget = sum(_tokens(stage, given.epoch_tokens) for stage in stages if stage.data == "text")
    batch_tokens = settings.batch_tokens or _power_of_two(budget / _STEPS_WANTED, 512, 131_072)
    length = settings.sequence_length or _default_length(batch_tokens, given)
    if given.context and length > given.context:
        raise AdaptError(
            f"`training.sequence_length` is {length}, but the model reads {given.context} tokens at most. "
            "Lower it."
        )
    filled = {
        "sequence_length": length,
        "batch_tokens": max(1, batch_tokens // length) * length,
        "tokens": None,
        "stages": tuple(_resolve_stage(stage, number, length, given) for number, stage in enumerate(stages)),
    }
    return settings.model_copy(update=filled)


def text_budget(settings: Training, epoch_tokens: int) -> int:
    if not settings.stages:
        return _budget(settings.tokens, epoch_tokens)
    return sum(_tokens(stage, epoch_tokens) for stage in settings.stages if stage.data == "text")


def _budget(tokens: int | None, epoch_tokens: int) -> int:
    return tokens or DEFAULT_EPOCHS * epoch_tokens


def _tokens(stage: Stage, epoch_tokens: int) -> int:
    return stage.tokens or math.ceil((stage.epochs or 1) * epoch_tokens)


def _default_length(batch_tokens: int, given: Circumstances) -> int:
    """At least eight rows to a step where the batch allows, so that a step sees several documents."""
    least = _CHAT_LENGTH if given.chat_rows else 64
    wanted = min(_power_of_two(batch_tokens / 8, least, 2048), given.context or 2048)
    return next((length for length in range(wanted, 7, -1) if batch_tokens % length == 0), wanted)


def _default_stages(tokens: int | None, given: Circumstances) -> tuple[Stage, ...]:
    budget = _budget(tokens, given.epoch_tokens)
    if given.from_scratch:
        return (Stage(train="all", tokens=budget),)
    first = int(budget * DEFAULT_NEW_ROWS_SHARE) if given.has_new_rows and budget >= LARGE_BUDGET else 0
    lr = default_backbone_rate(budget, given.width, grafted=given.grafted)
    rows_rate = given.new_rows_rate(round(10 * default_backbone_rate(budget, given.width), 9))
    whole = Stage(train="all", tokens=budget - first, lr=lr, embedding_lr=rows_rate)
    return (Stage(train="new_rows", tokens=first), whole) if first else (whole,)


def _resolve_stage(stage: Stage, number: int, length: int, given: Circumstances) -> Stage:
    if stage.train == "new_rows" and not given.has_new_rows:
        raise AdaptError(
            f"training.stages.{number} trains `new_rows`, but the tokenizer adds no token to a pretrained "
            "model. Train `embeddings`, `lora` or `all`."
        )
    lr, embedding_lr = (DEFAULT_SCRATCH_RATE, None) if given.from_scratch else DEFAULT_RATES[stage.train]
    epoch_tokens = (
        given.chat_rows(length) * length if given.chat_rows and stage.data == "chat" else given.epoch_tokens
    )
    filled: dict[str, Any] = {
        "tokens": _tokens(stage, epoch_tokens),
        "epochs": None,
        "lr": stage.lr or (given.new_rows_rate(lr) if stage.train == "new_rows" else lr),
        "embedding_lr": stage.embedding_lr or given.new_rows_rate(embedding_lr),
        "rank": stage.rank or (DEFAULT_RANK if stage.train == "lora" else None),
    }
    return stage.model_copy(update=filled)


def _power_of_two(near: float, least: int, most: int) -> int:
    return 2 ** int(math.log2(min(max(near, least), most)))
