"""Step 2 of a run, which writes `tokenizer/`."""

from functools import partial
from pathlib import Path

from adapt.corpus import Corpus
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.hub import PinnedHub
from adapt.recipe import Recipe, TokenizerSettings
from adapt.runs.folder import RunFolder
from adapt.runs.resume import Run
from adapt.runs.steps import ensure_step, require_undamaged, step_summary
from adapt.tokenizer.build import build, check_base
from adapt.tokenizer.folder import copy_files

CHECK_BYTES = 1_000_000
"""How much held-out text a new tokenizer is verified on."""


def fetch_base(recipe: Recipe, hub: PinnedHub) -> Path | None:
    """Return the folder with the base's tokenizer, after checking that the recipe's method can use it."""
    if not recipe.base:
        return None
    if Path(recipe.base).is_relative_to(recipe.folder.resolve()):
        raise AdaptError(
            f"`model.base` is inside this run's own folder, {recipe.folder}, where the run would overwrite "
            "it. Choose another `name` or `output`."
        )
    base = hub.fetch_model(recipe.base, weights=False)
    check_base(recipe.tokenizer, base)
    return base


def build_tokenizer(run: Run, settings: TokenizerSettings, choice: Json | None) -> None:
    """Write the tokenizer unless it is up to date. If the run chose the `settings`, `choice` says why."""
    corpus = Corpus(run.folder.corpus)

    def write(draft: Path) -> Json:
        summary = build(
            settings,
            base=run.base,
            documents=partial(corpus.train, "target"),
            held_out=corpus.held_out("target", CHECK_BYTES),
            other=corpus.held_out("replay", CHECK_BYTES),
            seed=run.recipe.seed,
            folder=draft,
        )
        return {"choice": choice} | summary

    writer = partial(_keep_tokenizer, run.previous) if run.previous else write
    ensure_step(run.folder.tokenizer, run.fingerprints["tokenizer"], writer)


def _keep_tokenizer(previous: RunFolder, draft: Path) -> Json:
    """A version keeps the tokenizer of the one before. If that model was pruned, it has its own."""
    source = previous.model if "pruning" in step_summary(previous.model) else previous.tokenizer
    require_undamaged(source)
    copy_files(source, draft)
    return step_summary(previous.tokenizer)
