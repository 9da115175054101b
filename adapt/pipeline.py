"""A run, from top to bottom: corpus, tokenizer, embeddings, training, evaluation, release.

Each step reads the folders of earlier ones and writes its own, unless that is up to date. Steps that need
torch import it themselves, so that a run that ends at the tokenizer, or has nothing left to do, is quick.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from adapt import corpus, planning, publishing, ranks, registry, reporting, tokenizer
from adapt.console import log, print_table
from adapt.data import replay
from adapt.data.token_store import open_store, replay_tokens, write_store
from adapt.errors import AdaptError, Stopped
from adapt.files import Json, changed_files, discard
from adapt.fingerprints import CLEANING_RULES, Fingerprints, Progress, verify_training
from adapt.hub import PinnedHub
from adapt.launch import is_leader, prepared_once, start_accelerator
from adapt.recipe import Recipe, Role, Training, dump_recipe
from adapt.release.export import foretell_gguf
from adapt.release.upload import check_repository
from adapt.run_folder import (
    Fingerprint,
    Run,
    RunFolder,
    ensure,
    is_current,
    is_written,
    remove_step,
    step_record,
)
from adapt.training import backup
from adapt.training.checkpoints import steps_done
from adapt.training.tracking import Tracker, check_login, new_run_id, open_tracker

if TYPE_CHECKING:
    from accelerate import Accelerator

# The held-out text on which a new tokenizer is proved. A tenth of it shows that a saved model loads it.
_TOKENIZER_CHECK_BYTES = 1_000_000


def run_recipe(recipe: Recipe, *, until: str = "release", restart: bool = False) -> None:
    """One process leads. The other ranks wait while it prepares, and join it for training alone."""
    with prepared_once(RunFolder(recipe.folder), partial(prepare, recipe, until, restart=restart)) as run:
        trains = reaches(until, "training") and run.needs_training
        if trains and planning.awaits_timing(run):
            run = ranks.lead(partial(_plan_again, run, planning.share_that_fits(run)))
        reports = reaches(until, "evaluation") and is_leader()
        evaluates = reports and (trains or not reporting.is_current(run))
        if trains:
            _check_checkpoints(run.folder)  # Before W&B opens, which would mark a finished run as failed.
        if trains or evaluates:
            with _accelerator_and_tracker(run) as (accelerator, tracker):
                if trains:
                    train(run, accelerator, tracker)  # 4. Training.
                if evaluates:
                    reporting.evaluate(run, accelerator, tracker)  # 5. Evaluation.
        if reports:
            reporting.show(run)
        if reaches(until, "release") and is_leader():
            publishing.release(run)  # 6. Release.


def prepare(recipe: Recipe, until: str, *, restart: bool) -> Run:
    """The steps before training. Returns the run with its recipe resolved."""
    folder = RunFolder(recipe.folder)
    trains = recipe.trains and reaches(until, "embeddings")

    # Whatever could refuse the run later does so now, before any long work and before anything is replaced.
    backs_up = recipe.hub.checkpoints and recipe.trains
    with backup.restoring(folder, recipe.hub, restart=restart) if backs_up else nullcontext(folder) as stored:
        run, fingerprints = _check_recipe(recipe, stored, until, restart=restart)
    recipe, hub = run.recipe, run.hub
    if restart:
        folder.set_training_aside()
    progress = Progress.of(folder)
    folder.write_manifest(hub)
    if not progress:
        folder.write_file(folder.recipe, dump_recipe(recipe))

    # 1. Corpus: read, clean, deduplicate and split the text.
    tasks = reporting.unseen_tasks(recipe, hub)
    for_corpus = fingerprints["corpus"] | corpus.identify_tasks(tasks)
    digest = ensure(folder.corpus, for_corpus, partial(_write_corpus, run, progress, tasks))["digest"]
    fingerprints.note_splits(digest)
    if progress:
        progress.refuse_changed_splits(digest)

    # 2. Tokenizer: extend the base's, or train a new one.
    if reaches(until, "tokenizer"):
        write_tokenizer = partial(_write_tokenizer, run, fingerprints.chooses_tokens)
        ensure(folder.tokenizer, fingerprints["tokenizer"], write_tokenizer)
    if not trains:
        return run

    # 3. Embeddings: tokenize the text, and write the model that training starts from.
    if not is_current(folder.initial, fingerprints["initial"]):
        foretell_gguf(folder)
    # Conversations come first, so that a fault in them shows before the long work.
    if recipe.instruct or recipe.data.has_chat:
        ensure(folder.assistant, fingerprints["assistant"], partial(_write_assistant, run))
    else:
        remove_step(folder.assistant)
    if recipe.data.has_chat:
        _ensure_conversations(run, fingerprints["conversations"])
    ensure(folder.tokens, fingerprints["tokenizer"], partial(_write_tokens, run), resumes=True)
    # The replay text and `auto`'s choice go by the budget. They stay once training has begun.
    if not progress:
        _ensure_replay_text(run, fingerprints["initial"])
        fingerprints.note_written_replay(folder.written_replay.exists())
    share = progress.record.share if progress else planning.share_timed_before(run, fingerprints["training"])
    run = _initialize_and_plan(run, fingerprints["initial"], fingerprints["training"], progress, share)
    for warning in planning.replay_warnings(run):
        log.warning("%s", warning)
    if reaches(until, "training"):
        verify_training(run)
    return run


def train(run: Run, accelerator: "Accelerator", tracker: Tracker) -> None:
    """Train on every rank. The leader then writes the result as a plain model."""
    from adapt.embeddings.pruning import prune_model
    from adapt.model.hardware import Hardware
    from adapt.training import forecast, loop
    from adapt.training.job import Job

    job, hardware = Job(run.recipe, run.folder), Hardware.of(accelerator)
    log.info("%s", forecast.describe_job(job, hardware))
    forecast.check_resources(job, hardware)
    backs_up = run.recipe.hub.checkpoints and is_leader()
    try:
        with backup.backed_up(run.folder, run.recipe.hub) if backs_up else nullcontext():
            loop.train(job, accelerator, tracker)
    except (Stopped, backup.UploadFailed):
        if run.recipe.hub.checkpoints:  # Once a rank exits, the launcher ends the one that still uploads.
            ranks.lead(lambda: None)
        raise

    def write_model(draft: Path) -> Json:
        summary = job.deliver(draft)
        if run.recipe.tokenizer.prune:
            summary["pruning"] = prune_model(run.folder, run.recipe.tokenizer.prune, draft)
        return summary | {"warnings": summary["warnings"] + planning.replay_warnings(run)}

    if is_leader():
        assert run.record
        ensure(run.folder.model, run.record.model_fingerprint, write_model)


def check(recipe: Recipe, *, pilot: bool, control_steps: int | None = None) -> None:
    """`adapt check` prepares as a run would, since only that counts the tokens. A run finds it done."""
    with prepared_once(RunFolder(recipe.folder), partial(prepare, recipe, "release", restart=False)) as run:
        if is_leader():
            corpus.print_pairs(corpus.Corpus(run.folder.corpus).statistics())
        if run.record is None:
            print("The recipe ends at the tokenizer, so there is nothing to train.")
            return
        from adapt.model.hardware import Hardware
        from adapt.training import forecast
        from adapt.training.job import Job
        from adapt.training.pilot import run_pilot

        if planning.awaits_timing(run) and pilot:
            run = ranks.lead(partial(_plan_again, run, planning.share_that_fits(run)))
        elif run.record and run.record.share == 1 and planning.awaits_timing(run):
            log.info("This budget is yet to be cut to `training.hours`. With --pilot it is.")
        accelerator = start_accelerator(recipe.training.precision)
        job, hardware = Job(run.recipe, run.folder), Hardware.of(accelerator)
        if is_leader():
            forecast.print_plan(job, hardware)
        forecast.check_resources(job, hardware)
        if pilot:
            time_left = run_pilot(job, accelerator)
            if is_leader():
                agreement = f"The {hardware.ranks} ranks agree. " if hardware.ranks > 1 else ""
                print(f"{agreement}The steps that are left will take about {time_left} (h:mm:ss).")
        if control_steps:
            _try_control(run, control_steps, accelerator)


def _try_control(run: Run, steps: int, accelerator: "Accelerator") -> None:
    """Train so many steps with the new tokens and without, and keep nothing of either."""
    from adapt.training.job import Job
    from adapt.training.pilot import compare_with_control

    folder = RunFolder(run.folder.root / ".control")
    trial, control = planning.trial_and_control(run.recipe, steps, folder.root)

    def prepare_control() -> Run:
        folder.create()
        folder.write_manifest(run.hub)  # For the same commits of the base and the data.
        return prepare(control, "embeddings", restart=False)

    try:
        jobs = Job(trial, run.folder), Job(ranks.lead(prepare_control).recipe, folder)
        header, *rows = compare_with_control(*jobs, accelerator)
        if is_leader():
            print(f"\nHeld-out text, before and after {steps:,} steps:")
            print_table(header, rows)
    finally:
        if is_leader():
            discard(folder.root)


def reaches(until: str, step: str) -> bool:
    return registry.STEPS.index(until) >= registry.STEPS.index(step)


# Checks that come before long work.


def _check_recipe(
    recipe: Recipe, stored: RunFolder, until: str, *, restart: bool
) -> tuple[Run, Fingerprints]:
    """Compare it with what is `stored`: its run folder, or a copy that is to replace that. Writes nothing."""
    trains, is_copy = recipe.trains and reaches(until, "embeddings"), stored.root != recipe.folder
    compares_all = trains or is_copy  # A copy that a later step refused would already be installed.
    hub = stored.read_manifest()
    progress = None if restart else Progress.of(stored)
    if progress and progress.began_in_first_release:
        recipe = progress.with_first_formats(recipe)
    if recipe.tracking.wandb and reaches(until, "training") and not progress:
        check_login()
    if trains and not progress:
        _check_extras(recipe.training)
    base = _check_access(recipe, hub, until, weights=compares_all)
    if base and trains and not progress:
        _check_trainable(base)
    as_stored = recipe.model_copy(update={"output": stored.root})
    fingerprints = Fingerprints(as_stored, hub, trains=compares_all)
    fingerprints.note_token_choice(as_stored, hub, progress)
    if compares_all:
        fingerprints.note_written_replay(stored.written_replay.exists())
    if progress:
        recipe = recipe.model_copy(update={"training": progress.as_begun(recipe.training)})
        if is_copy:
            backup.refuse_copy(recipe.hub, progress.changed_keys(fingerprints, recipe.training))
        progress.refuse_changed_recipe(fingerprints, recipe.training)
        progress.refuse_pruning_without_checkpoints(recipe)
    return Run(recipe, RunFolder(recipe.folder), hub, base), fingerprints


def _check_access(recipe: Recipe, hub: PinnedHub, until: str, *, weights: bool) -> Path | None:
    """Fetch the models, and try the tasks and the repository to publish in. Returns the base's folder."""
    base = instruct = None
    if recipe.base:
        if Path(recipe.base).is_relative_to(recipe.folder.resolve()):
            raise AdaptError("`model.base` lies in this run's own folder. Choose another `name` or `output`.")
        base = hub.fetch_model(recipe.base, weights=False)
        tokenizer.check_base(recipe.tokenizer, base)
        if recipe.instruct:
            instruct = hub.fetch_model(recipe.instruct, weights=False)
            _check_sibling(base, instruct)
    reporting.check_tasks(recipe, hub)
    if recipe.hub.repo and reaches(until, "release"):
        check_repository(recipe.hub)
    publishing.warn_of_conflicts(recipe, base, instruct)
    if weights:  # Last, as they take the longest.
        for name in filter(None, (recipe.base, recipe.instruct)):
            hub.fetch_model(name, weights=True)
    return base


def _check_checkpoints(folder: RunFolder) -> None:
    if folder.model.exists() and not steps_done(folder.checkpoints):
        raise AdaptError(
            f"The checkpoints in {folder.root} are gone, so its training cannot be built on. Use its "
            "model as the `model.base` of a new run, or pass --restart, which moves it aside."
        )


def _check_extras(settings: Training) -> None:
    if any(stage.quantize for stage in (*(settings.stages or ()), *settings.stage_overrides.values())):
        from adapt.model.quantization import import_bitsandbytes

        import_bitsandbytes()


def _check_trainable(base: Path) -> None:
    from adapt.model.packed import check_conformance
    from adapt.model.storage import load_model

    check_conformance(load_model(base))


def _check_sibling(base: Path, instruct: Path) -> None:
    ours, theirs = tokenizer.load(base), tokenizer.load(instruct)
    ordinary = (index for index in range(ours.size) if index not in ours.added)
    if any(ours.backend.id_to_token(index) != theirs.backend.id_to_token(index) for index in ordinary):
        raise AdaptError(
            "`model.instruct` has another vocabulary than `model.base`. Name the base's sibling."
        )


# What each step hands to its package. `draft` becomes the step's folder, and the result is its summary.


def _write_corpus(run: Run, progress: Progress | None, tasks: dict[str, corpus.Unseen], draft: Path) -> Json:
    recipe = run.recipe
    data = run.hub.pin_data(recipe.data)
    old = step_record(run.folder.corpus) if progress and is_written(run.folder.corpus) else None
    # Training that has begun keeps its splits, whichever release made them. Only the tests may change.
    is_trained_on = progress and old and old["summary"]["digest"] == progress.record.inputs["data.eval"]
    if old and is_trained_on and not any(changed_files(run.folder.corpus, old.get("digests", {}))):
        trained = corpus.Corpus(run.folder.corpus)
        statistics = corpus.prepare_from_trained(
            trained, data, languages=recipe.language, folder=draft, tasks=tasks
        )
        return old["summary"] | {"statistics": statistics}
    statistics = corpus.prepare(data, languages=recipe.language, seed=recipe.seed, folder=draft, tasks=tasks)
    rules = "" if progress and progress.began_in_first_release else CLEANING_RULES
    splits, digest = corpus.Corpus(draft), xxhash.xxh3_128()
    sides = itertools.chain(splits.train_pairs(), splits.dictionary())
    texts = splits.train("target"), splits.train("replay"), itertools.chain.from_iterable(sides)
    for document in itertools.chain(*texts):
        digest.update(document.encode() + b"\xff")  # No UTF-8 text holds that byte.
    return {"statistics": statistics, "digest": rules + digest.hexdigest()}


def _write_tokenizer(run: Run, chooses_tokens: bool, draft: Path) -> Json:
    recipe, splits = run.recipe, corpus.Corpus(run.folder.corpus)
    settings, choice = recipe.tokenizer, None
    if recipe.base and chooses_tokens:
        from adapt.embeddings.token_choice import choose_tokens

        base = run.hub.fetch_model(recipe.base, weights=True)
        settings, choice = choose_tokens(
            settings, base, splits.folder, recipe.seed, recipe.training.precision
        )
    return {"choice": choice} | tokenizer.build(
        settings,
        base=run.base,
        documents=partial(splits.train, "target"),
        held_out=splits.held_out("target", _TOKENIZER_CHECK_BYTES),
        other=splits.held_out("replay", _TOKENIZER_CHECK_BYTES),
        seed=run.recipe.seed,
        folder=draft,
    )


def _write_tokens(run: Run, draft: Path) -> Json | None:
    splits, data = corpus.Corpus(run.folder.corpus), run.recipe.data
    roles: tuple[Role, ...] = ("target", "replay")
    sources = {role: [splits.train(role, n) for n in range(len(data.sources(role)))] for role in roles}
    vocabulary = tokenizer.load(run.folder.tokenizer)
    write_store(vocabulary, sources, draft)
    if not data.parallel:
        return None
    from adapt.data.parallel import mean_pair_tokens, pair_epoch_tokens

    pairs = splits.indexed_pairs()
    return {
        "pair_epoch_tokens": pair_epoch_tokens(pairs, vocabulary),
        "pair_tokens": mean_pair_tokens(pairs, vocabulary),
    }


def _ensure_replay_text(run: Run, fingerprint: Fingerprint) -> None:
    """Where the recipe wants replay and has no text for it, the base writes some."""
    from adapt.model.hardware import default_device

    recipe, folder = run.recipe, run.folder
    if not (run.base and recipe.data.replay_share) or replay_tokens(open_store(folder.tokens)):
        remove_step(folder.written_replay)
        return
    tokens = replay.tokens_to_write(planning.replay_budget(run))
    fingerprint = {key: value for key, value in fingerprint.items() if not key.startswith("embeddings.")}
    # A GPU writes again what a login node's CPU had to cut short.
    fingerprint |= {"tokens": tokens, "device": default_device().type}
    precision = recipe.training.precision
    splits = corpus.Corpus(folder.corpus)
    write = partial(replay.write_replay, run.base, folder.tokenizer, splits, tokens, recipe.seed, precision)
    ensure(folder.written_replay, fingerprint, write)


# The summary's key for the initialiser that `auto` tries for this budget alone. Format 1 named it so.
_BUDGET_CHOICE = "graft"


def _discard_initial_for_another_budget(run: Run) -> None:
    """The budget is in no fingerprint, so that a run can be lengthened. Yet `auto` goes by it."""
    if run.base and run.recipe.embeddings.init == "auto" and is_written(run.folder.initial):
        summary = step_record(run.folder.initial)["summary"]
        choice = registry.initializer_for_budget(planning.text_budget(run))
        if not registry.keeps_knowledge(summary["init"]) and summary.get(_BUDGET_CHOICE, choice) != choice:
            remove_step(run.folder.initial)


def _write_initial(run: Run, budget: int, draft: Path) -> Json:
    from adapt.embeddings.initialize import initialize_base, initialize_random
    from adapt.evaluation.assistant import is_assistant

    recipe, folder = run.recipe, run.folder
    if run.base:
        init, untie, precision = recipe.embeddings.init, recipe.embeddings.untie, recipe.training.precision
        summary = initialize_base(run.base, folder, init, budget, recipe.seed, draft, precision, untie)
    else:
        assert recipe.model and recipe.model.scratch
        summary = initialize_random(recipe.model.scratch, folder.tokenizer, recipe.seed, draft)
    tokenizer.verify(draft, corpus.Corpus(folder.corpus).held_out("target", _TOKENIZER_CHECK_BYTES // 10))
    is_ruled_out = recipe.embeddings.init != "auto" or recipe.tokenizer.method == "keep" or not run.base
    if recipe.data.dictionary and summary["init"] != "aligned" and is_ruled_out:
        summary["warnings"].append(
            f"The dictionary was not used for the embeddings, which start from `{summary['init']}`. Only "
            "`aligned` reads it, for the new tokens of a pretrained base."
        )
    for warning in summary["warnings"]:
        log.warning("%s", warning)
    if run.base and not recipe.data.has_chat and is_assistant(run.base):
        log.warning("Text alone will not teach the base to chat. Set `data.chat` or `data.synthetic_chat`.")
    return summary | {_BUDGET_CHOICE: registry.initializer_for_budget(budget)}


def _write_assistant(run: Run, draft: Path) -> Json:
    from adapt.embeddings.chat_vector import write_assistant

    instruct = run.hub.fetch_model(run.recipe.instruct, weights=True) if run.recipe.instruct else None
    return write_assistant(run.folder.tokenizer, run.base, instruct, draft)


def _ensure_conversations(run: Run, fingerprint: Fingerprint) -> None:
    """Test data is not in their fingerprint, so that more can be added later. It may overlap them."""
    from adapt.data.chat import quotes_test_data, refuse_quoted_tests

    folder, splits = run.folder, corpus.Corpus(run.folder.corpus)
    if is_current(folder.conversations, fingerprint) and quotes_test_data(folder.conversations, splits):
        if folder.has_trained:
            refuse_quoted_tests(folder.conversations, splits)
        remove_step(folder.conversations)
    ensure(folder.conversations, fingerprint, partial(_write_conversations, run))


def _write_conversations(run: Run, draft: Path) -> Json:
    from adapt.data.chat import write_conversations
    from adapt.data.synthetic_chat import Synthesizer
    from adapt.evaluation.assistant import is_assistant
    from adapt.evaluation.language import language_name

    recipe, data, synthesizer = run.recipe, run.hub.pin_chat(run.recipe.data), None
    if data.synthetic_chat:
        source = run.hub.fetch_model(recipe.instruct, weights=True) if recipe.instruct else run.base
        synthesizer = Synthesizer(
            data.synthetic_chat,
            pivot=language_name(data.pivot),
            target=language_name(recipe.language[0]) if len(recipe.language) == 1 else None,
            source=source if source and data.replay_share and is_assistant(source) else None,
            seed=recipe.seed,
            precision=recipe.training.precision,
        )
    splits = corpus.Corpus(run.folder.corpus)
    return write_conversations(run.folder.assistant, data.chat, splits, recipe.seed, draft, synthesizer)


def _initialize_and_plan(
    run: Run, for_initial: Fingerprint, for_training: Fingerprint, progress: Progress | None, share: float
) -> Run:
    """Both go by the budget, of which that `share` fits `training.hours`. The plan is stored, to be kept."""
    folder, asked = run.folder, run.recipe.training
    run = planning.with_share(run, share)
    if not progress:
        _discard_initial_for_another_budget(run)
    budget = (progress and progress.record.budget) or planning.text_budget(run)
    initial = ensure(folder.initial, for_initial, partial(_write_initial, run, budget))

    resolved = planning.resolve_training(run, initial, progress)
    record = planning.training_record(run, for_training, resolved, progress)
    record = replace(record, asked=asked, budget=budget, share=share)
    record.write(folder)
    run = replace(planning.with_training(run, record.resolved), record=record)
    folder.write_file(folder.recipe, dump_recipe(run.recipe))
    return run


def _plan_again(run: Run, share: float) -> Run:
    assert run.record
    asked = planning.with_training(run, run.record.asked)
    for_initial = step_record(run.folder.initial)["fingerprint"]
    return _initialize_and_plan(asked, for_initial, run.record.inputs, None, share)


@contextmanager
def _accelerator_and_tracker(run: Run) -> Iterator[tuple["Accelerator | None", Tracker]]:
    recipe, project = run.recipe, run.recipe.tracking.wandb
    # A run that ends at the tokenizer, and is not tracked, has no use for torch.
    accelerator = start_accelerator(recipe.training.precision) if run.record or project else None
    if not (accelerator and project and is_leader()):
        yield accelerator, Tracker()
        return
    run_id = run.record.run_id if run.record else new_run_id()
    with open_tracker(
        accelerator, project, run_id, recipe.model_dump(mode="json"), run.folder.root
    ) as tracker:
        yield accelerator, tracker
