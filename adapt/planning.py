"""A run's budget and plan: what its prepared folder says, handed to `training/plan.py` and the pilot."""

from dataclasses import replace
from pathlib import Path

from adapt import registry
from adapt.data import replay
from adapt.data.token_store import open_store, replay_tokens, text_epoch_tokens
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.fingerprints import Progress
from adapt.launch import start_accelerator
from adapt.recipe import Recipe, TokenizerSettings, Training
from adapt.run_folder import Fingerprint, Run, RunFolder, TrainingRecord, step_record
from adapt.training import plan
from adapt.training.tracking import new_run_id


def resolve_training(run: Run, initial: Json, progress: Progress | None) -> Training:
    """Fill every blank of the `training` section. `initial` is the embeddings step's summary."""
    recipe = run.recipe
    given = plan.PlanInputs(
        epoch_tokens=_epoch_tokens(run),
        context_length=initial["context"],
        hidden_size=initial["width"],
        has_new_tokens=initial["new_rows"] > 0,
        from_scratch=recipe.base is None,
        has_chat=recipe.data.has_chat,
        pair_epoch_tokens=_pair_epoch_tokens(run),
        pair_tokens=step_record(run.folder.tokens)["summary"].get("pair_tokens", 0),
        parameters=initial["parameters"],
        has_replay=recipe.data.replay_share > 0,
    )
    if initializer := registry.INITIALIZERS.get(initial.get("init", "")):
        given = replace(given, max_lr=initializer.max_lr, max_embedding_lr=initializer.max_embedding_lr)
    if recipe.base and not given.has_new_tokens:
        given = replace(given, max_lr=registry.KEPT_TOKENIZER_MAX_LR)
    settings = plan.list_stages(recipe.training, given)
    if progress:
        settings = progress.continued_by(recipe.training, settings)
    else:  # Training that an earlier release began leaves this blank, and goes on without.
        settings = plan.choose_distillation(settings, given)
    settings = plan.size_batches(settings, given)

    epoch_tokens = {}
    assert settings.stages and settings.sequence_length
    for name in {stage.data for stage in settings.stages if stage.data != "text" and not stage.tokens}:
        from adapt.data.data_source import open_data_source

        epoch_tokens[name] = open_data_source(name, recipe, run.folder, settings.sequence_length).epoch_tokens
    return plan.fill_stages(settings, given, epoch_tokens)


def training_record(
    run: Run, inputs: Fingerprint, resolved: Training, progress: Progress | None
) -> TrainingRecord:
    """Training that goes on, or starts over unchanged, stays one run on W&B."""
    earlier = TrainingRecord.read(run.folder)
    if earlier and (progress or (earlier.inputs, earlier.resolved) == (inputs, resolved)):
        return TrainingRecord(inputs, run.recipe.training, resolved, earlier.run_id)
    return TrainingRecord(inputs, run.recipe.training, resolved, new_run_id())


def with_training(run: Run, training: Training) -> Run:
    return replace(run, recipe=run.recipe.model_copy(update={"training": training}))


def with_share(run: Run, share: float) -> Run:
    """Cut the budget to the share that fits `training.hours`."""
    return with_training(run, plan.cut_budget(run.recipe.training, share, _epoch_tokens(run)))


def _epoch_tokens(run: Run) -> int:
    streams = open_store(run.folder.tokens, run.folder.written_replay)
    return text_epoch_tokens(streams, run.recipe.data, with_replay=replay_tokens(streams) > 0)


def _pair_epoch_tokens(run: Run) -> int:
    return step_record(run.folder.tokens)["summary"]["pair_epoch_tokens"] if run.recipe.data.parallel else 0


def text_budget(run: Run) -> int:
    return plan.text_budget(run.recipe.training, _epoch_tokens(run), _pair_epoch_tokens(run))


def replay_budget(run: Run) -> float:
    """The replay tokens that training will take, once there is text for them."""
    data = run.recipe.data
    epoch_tokens = text_epoch_tokens(open_store(run.folder.tokens), data, with_replay=True)
    return data.replay_share * plan.text_budget(run.recipe.training, epoch_tokens, _pair_epoch_tokens(run))


def replay_warnings(run: Run) -> list[str]:
    return replay.warnings(run.recipe, run.folder, replay_budget(run))


def awaits_timing(run: Run) -> bool:
    return bool(run.record and run.record.asked.hours) and not run.folder.has_trained


def share_timed_before(run: Run, inputs: Fingerprint) -> float:
    """Steps are timed again before training. Until then, the last share spares a second `initial/`."""
    earlier, asked = TrainingRecord.read(run.folder), run.recipe.training.chosen()
    return earlier.share if earlier and (earlier.inputs, earlier.asked.chosen()) == (inputs, asked) else 1.0


def share_that_fits(run: Run) -> float:
    """Called on every rank, since it times their steps."""
    from adapt.training import pilot

    assert run.record and run.record.asked.hours
    asked, initial = run.record.asked, step_record(run.folder.initial)["summary"]

    def recipe_for(share: float) -> Recipe:
        cut = with_share(with_training(run, asked), share)
        return with_training(run, resolve_training(cut, initial, None)).recipe

    return pilot.share_that_fits(run.record.asked.hours, recipe_for, start_accelerator(asked.precision))


def trial_and_control(recipe: Recipe, steps: int, control_folder: Path) -> tuple[Recipe, Recipe]:
    """A resolved recipe cut to so many steps of its main stage on text, and the same without new tokens."""
    settings = recipe.training
    stages = (stage for stage in settings.stages or () if stage.data in registry.TEXT_SOURCES)
    main = max((s for s in stages if s.train != "new_rows"), key=lambda s: s.tokens or 0, default=None)
    method = step_record(RunFolder(recipe.folder).tokenizer)["summary"]["method"]
    if not (main and recipe.base and method != "keep"):
        raise AdaptError(
            "--control compares new tokens with `tokenizer.method: keep`. It needs a pretrained base, "
            "new tokens, and a stage on text that trains more than `new_rows`."
        )
    assert recipe.model and settings.batch_tokens
    tokens = steps * settings.batch_tokens

    def cut(**keys: float | None) -> Training:
        stage = main.model_copy(update={"data": "text", "tokens": tokens, **keys})
        return settings.model_copy(update={"stages": (stage,)})

    control = Recipe(
        name=recipe.name,
        language=recipe.language,
        output=control_folder,
        seed=recipe.seed,
        model=recipe.model.model_copy(update={"instruct": None}),
        data=recipe.data.model_copy(update={"dictionary": (), "chat": (), "synthetic_chat": None}),
        tokenizer=TokenizerSettings(method="keep"),
        training=cut(embedding_lr=None),
    )
    return recipe.model_copy(update={"training": cut()}), control
