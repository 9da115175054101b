"""Step 2 of a run, which writes `tokenizer/`."""

from functools import partial
from pathlib import Path

from adapt.corpus import Corpus
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.hub import PinnedHub
from adapt.recipe import Recipe, TokenizerSettings
from adapt.runs.resume import Run
from adapt.runs.steps import ensure_step
from adapt.tokenizer.build import build, check_base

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

    ensure_step(run.folder.tokenizer, run.fingerprints["tokenizer"], write)
