"""The recipe's `training` section. What is left unset here is derived by `adapt.training.plan`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from adapt.recipe.values import Count, Positive, Section, as_list

Trained = Literal["new_rows", "embeddings", "lora", "all"]

# Peak rates by stage: (lr, embedding_lr). Stages without a backbone to train have one rate.
DEFAULT_RATES: dict[Trained, tuple[float, float | None]] = {
    "new_rows": (2e-3, None),
    "embeddings": (2e-4, None),
    "lora": (2e-4, 5e-4),
    "all": (2e-5, 2e-4),
}
DEFAULT_SCRATCH_RATE = 1e-3
# Grafted rows hold the corpus's counts, which the rates that suit blank rows would shake out of them.
MOST_GRAFTED_RATE = 3e-4
DEFAULT_RANK = 16
# With no `stages`: passes over the target text, and the part of a large budget that trains new rows alone.
DEFAULT_EPOCHS = 2
DEFAULT_NEW_ROWS_SHARE = 0.2
LARGE_BUDGET = 5_000_000
_SMALL_BUDGET = 200_000


def graft_for(budget: int) -> str | None:
    """A loud graft starts best and a light one learns faster. A long run learns the counts from its text."""
    return "grafted" if budget < _SMALL_BUDGET else "lightly_grafted" if budget < LARGE_BUDGET else None


def default_backbone_rate(budget: int, width: int, *, grafted: bool = False) -> float:
    """A short run needs a high rate to get anywhere, and a long one a low rate not to forget."""
    rate = 2e-4 * (100_000 / max(budget, 100_000)) ** (1 / 3)
    # A graft has done the first, fast learning. A high rate would then add only forgetting.
    rate = min(rate, 7e-5 if grafted else rate) * min(1, 576 / width) ** 0.5
    return float(f"{max(rate, 1e-5):.1e}")


def _auto_is_unset(value: Any) -> Any:
    return None if value == "auto" else value


class Stage(Section):
    train: Trained
    data: Literal["text", "chat"] = "text"
    tokens: Count | None = None
    """The stage's budget, replay included."""
    epochs: Positive | None = None
    """In place of `tokens`: passes over the target text, or over the conversations."""
    lr: Positive | None = None
    embedding_lr: Positive | None = None
    """For `lora` and `all`: the rate of the new rows or, where no row is new, of them all."""
    rank: Count | None = None
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of the stage's steps over which the rate rises."""
    weight_decay: Annotated[float, Field(ge=0, le=1)] = 0.01

    @model_validator(mode="after")
    def _keys_suit_the_stage(self) -> Self:
        if self.tokens and self.epochs:
            raise ValueError("give `tokens` or `epochs`, not both")
        if self.rank and self.train != "lora":
            raise ValueError("`rank` applies only to `train: lora`")
        if self.embedding_lr and self.train not in ("lora", "all"):
            raise ValueError(f"`train: {self.train}` has one rate: set `lr`, not `embedding_lr`")
        return self


# Follows the others where there are conversations, and no stage names them.
DEFAULT_CHAT_STAGE = Stage(train="lora", data="chat", epochs=2)


class Training(Section):
    sequence_length: Annotated[Count, Field(ge=8)] | None = None
    batch_tokens: Count | None = None
    """Tokens per optimiser step, over all ranks."""
    tokens: Count | None = None
    """In place of `stages`: a budget for the default stages."""
    stages: Annotated[tuple[Stage, ...], BeforeValidator(as_list)] | None = None
    max_grad_norm: Positive = 1.0
    soft_targets: bool = True
    """Learn from the corpus's trigram counts too, for as long as held-out text says that they help."""
    micro_batch: Annotated[Count | None, BeforeValidator(_auto_is_unset)] = None
    """Sequences per forward pass on one device."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    activation_checkpointing: Annotated[bool | None, BeforeValidator(_auto_is_unset)] = None
    low_memory: Annotated[bool | None, BeforeValidator(_auto_is_unset)] = None
    """Activation checkpointing, and the optimiser's moments in 16 bits."""
    compile: Annotated[bool | None, BeforeValidator(_auto_is_unset)] = None
    checkpoint_every: Count = 200
    keep_checkpoints: Count = 2

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.tokens and self.stages is not None:
            raise ValueError("give `tokens` or `stages`, not both")
        return self

    @model_validator(mode="after")
    def _whole_rows(self) -> Self:
        length, batch = self.sequence_length, self.batch_tokens
        if length and batch and batch % length:
            raise ValueError(
                f"`batch_tokens` ({batch}) must be a multiple of `sequence_length` ({length}): "
                f"try {max(1, round(batch / length)) * length}, or change `sequence_length`"
            )
        return self


# These change how a run uses the machine, not what it learns, so they may differ on resume.
MACHINE_KEYS = {
    "micro_batch",
    "precision",
    "activation_checkpointing",
    "low_memory",
    "compile",
    "checkpoint_every",
    "keep_checkpoints",
}
