"""A run, from top to bottom: corpus, tokenizer, embeddings, training, evaluation, release.

Each step reads the folders of earlier steps and writes its own, unless that is up to date. So the same call
starts a run and resumes one: `runs/resume.py` has the rules. Steps import torch only when they need it, so a
run that ends at the tokenizer, or has nothing left to do, is quick.
"""

from functools import partial

from adapt.corpus.step import (
    CorpusInputs,
    identify_conversations,
    identify_text,
    prepare_corpus,
    read_corrections,
)
from adapt.embeddings.step import check_sibling, choose_vocabulary, prepare_initial_model
from adapt.evaluation.step import evaluate, load_test_data
from adapt.files import discard
from adapt.recipe import Recipe
from adapt.registry import STEPS
from adapt.release.step import check_release, present_report, release, warn_of_gguf_cost
from adapt.runs import backup, versions
from adapt.runs.folder import RunFolder
from adapt.runs.migrate import migrate
from adapt.runs.ranks import is_leader, lead, start_job
from adapt.runs.resume import BegunTraining, Run, fingerprint_steps
from adapt.serve.ratings import Ratings
from adapt.tokenizer.step import build_tokenizer, fetch_base
from adapt.training.step import check_trainable, plan_training, train, write_missing_model
from adapt.training.tracking import Tracker, check_login


def run_recipe(recipe: Recipe, *, until: str = "release", restart: bool = False) -> None:
    """Called on every rank. The first rank leads, and the others join it for training."""
    with start_job(RunFolder(recipe.folder)), Tracker() as tracker:
        run = lead(partial(prepare, recipe, until, restart=restart))  # Steps 1 to 3.
        if reaches(until, "training"):
            run = train(run, tracker)  # 4. Train the stages that are left, and write model/.
            run = versions.promote(run)  # A later version moves from next/ into the run folder.
        if reaches(until, "evaluation") and is_leader():
            evaluate(run, tracker)  # 5. Measure the result beside its base, for report.json.
            present_report(run, tracker, Ratings(run.folder.root).table(run.folder.model))
        if reaches(until, "release") and is_leader():
            release(run)  # 6. Write the model card, and upload.


def prepare(recipe: Recipe, until: str, *, restart: bool = False) -> Run:
    """Run the steps before training, and return the run with its training plan."""
    folder = RunFolder(recipe.folder)
    versions.finish_promotion(folder)  # If the last command was killed while it did that.
    migrate(folder)  # If an earlier release wrote it.
    run, inputs = open_run(recipe, folder, until, restart=restart)
    prepare_corpus(run, inputs)  # 1. Read, clean and split the text.
    if reaches(until, "tokenizer"):
        build_tokenizer(run, *choose_vocabulary(run))  # 2. Extend the base's tokenizer, or train a new one.
    if reaches(until, "embeddings") and recipe.trains:
        warn_of_gguf_cost(run)
        prepare_initial_model(run)  # 3. Tokenize the data, and initialise the new tokens' embeddings.
        run = plan_training(run)
    return run


def open_run(
    recipe: Recipe, folder: RunFolder, until: str, *, restart: bool, previous: RunFolder | None = None
) -> tuple[Run, CorpusInputs]:
    """Raise every error that can be found before the long work, and before any work is replaced.

    If the recipe adds data to a finished run, this opens that run's `next/` instead, with it as `previous`.
    """
    restarts_next = restart and folder.next.has_trained  # An unfinished version restarts alone.
    restart = restart and not restarts_next
    # `stored` is the folder or, with `hub.checkpoints`, a newer copy of it from the Hub. That copy replaces
    # the folder only if the checks below pass.
    with backup.restoring(folder, recipe, restart=restart, previous=previous) as stored:
        hub = stored.pinned_hub()
        begun = None if restart else BegunTraining.find(stored)
        is_hub_copy = stored is not folder
        needs_weights = recipe.trains and (reaches(until, "embeddings") or is_hub_copy)

        if recipe.tracking.wandb and reaches(until, "training") and not begun:
            check_login()
        base = fetch_base(recipe, hub)
        check_sibling(recipe, hub)
        inputs = CorpusInputs(load_test_data(recipe, hub), read_corrections(recipe, hub, begun, previous))
        check_release(recipe, hub, uploads=reaches(until, "release"))
        if needs_weights:
            check_trainable(recipe, hub, has_begun=bool(begun or previous))

        text = identify_text(recipe, hub, stored, has_begun=bool(begun)) | inputs.fingerprint()
        chat = identify_conversations(recipe, hub, stored, has_begun=bool(begun)) if needs_weights else None
        so_far = previous or (None if restart else stored)
        fingerprints = fingerprint_steps(recipe, hub, so_far, text, chat)
        fingerprints = versions.with_version(fingerprints, recipe, so_far, is_next=bool(previous))
        if restarts_next:  # Not before the checks, or the same command, once fixed, would restart everything.
            versions.set_next_aside(folder)
        adds_data = begun and not previous and versions.adds_data(begun, recipe, fingerprints)
        if begun and not adds_data:
            if is_hub_copy:
                backup.refuse_changed_recipe(recipe.hub, begun.changed_keys(recipe, fingerprints))
            begun.require_same_recipe(recipe, fingerprints)

    if adds_data:
        write_missing_model(folder, hub)
        return open_run(
            recipe, versions.create_next(folder, hub), until, restart=restarts_next, previous=folder
        )
    if restart:
        folder.set_training_aside(with_versions=True)
    folder.write_manifest(hub)
    if not begun:
        folder.write_recipe(recipe)  # `plan_training` writes it again, with the defaults filled in.
    previous = previous or versions.previous_of(folder)
    return Run(recipe, folder, hub, base, fingerprints, BegunTraining.find(folder), previous=previous), inputs


def check_recipe(recipe: Recipe, *, pilot: bool, control_steps: int | None = None) -> None:
    """`adapt check`: prepare as a run does, since only that counts the tokens, and print the plan."""
    from adapt.training.check import compare_with_control, control_recipe, print_plan

    with start_job(RunFolder(recipe.folder)):
        run = print_plan(lead(partial(prepare, recipe, "release")), pilot=pilot)
        if control_steps and run.record:
            control = control_recipe(run, control_steps)
            try:
                compare_with_control(run, lead(partial(_prepare_control, run, control)), control_steps)
            finally:
                if is_leader():
                    discard(control.folder)


def _prepare_control(run: Run, control: Recipe) -> Run:
    folder = RunFolder(control.folder)
    folder.create()
    folder.write_manifest(run.hub)  # The control uses the same commits of the base and the data.
    return prepare(control, "embeddings")


def reaches(until: str, step: str) -> bool:
    return STEPS.index(until) >= STEPS.index(step)
