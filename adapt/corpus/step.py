"""Step 1 of a run, which writes `corpus/`."""

import itertools
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import xxhash

from adapt.corpus.held_out import Unseen
from adapt.corpus.pair_sources import identify_pairs, is_unchanged_since_format_1
from adapt.corpus.prepare import prepare, prepare_from_trained
from adapt.corpus.records import identify_chat
from adapt.corpus.sources import identify
from adapt.corpus.splits import Corpus
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.hub import PinnedHub
from adapt.recipe import Data, Recipe
from adapt.runs.folder import RESTART_ADVICE, RunFolder
from adapt.runs.relocation import identify_or_recall
from adapt.runs.resume import Run
from adapt.runs.steps import Fingerprint, ensure_step, is_undamaged, step_summary


def identify_text(recipe: Recipe, hub: PinnedHub, folder: RunFolder, *, has_begun: bool) -> Fingerprint:
    """Return digests of the corpus's sources, with the keys that say how they are read."""

    def identify_data(data: Data) -> Fingerprint:
        return identify(data, recipe.language) | identify_pairs(data, recipe.language)

    data = hub.pin_data(recipe.data)
    return identify_or_recall(
        data, identify_data, folder.corpus, has_begun=has_begun, is_unchanged=is_unchanged_since_format_1
    )


def identify_conversations(
    recipe: Recipe, hub: PinnedHub, folder: RunFolder, *, has_begun: bool
) -> Fingerprint:
    def identify_data(data: Data) -> Fingerprint:
        return {"data.chat": identify_chat(data)} if data.chat else {}

    only_chat = Data.model_construct(chat=hub.pin_chat(recipe.data).chat)
    return identify_or_recall(only_chat, identify_data, folder.conversations, has_begun=has_begun)


def prepare_corpus(run: Run, tasks: Mapping[str, Unseen]) -> None:
    """Write the corpus if it is outdated. `tasks` is test data to keep out of training, like `data.eval`."""
    summary = ensure_step(run.folder.corpus, run.fingerprints["corpus"], partial(_write_corpus, run, tasks))
    _require_trained_text(run, summary["digest"])


def _require_trained_text(run: Run, digest: str) -> None:
    if run.begun and digest != run.begun.record.corpus_digest:
        raise AdaptError(
            f"{run.folder.corpus} is missing or damaged, and preparing it again does not give the text that "
            f"the run was trained on. Restore that folder from a copy, or {RESTART_ADVICE}."
        )


def _write_corpus(run: Run, tasks: Mapping[str, Unseen], draft: Path) -> Json:
    recipe, folder = run.recipe, run.folder.corpus
    data = run.hub.pin_data(recipe.data)
    if (
        run.begun
        and is_undamaged(folder)
        and step_summary(folder)["digest"] == run.begun.record.corpus_digest
    ):
        # Only the test data has changed. The splits stay, and a test that overlaps them is refused.
        statistics = prepare_from_trained(
            Corpus(folder), data, languages=recipe.language, folder=draft, tasks=tasks
        )
        return step_summary(folder) | {"statistics": statistics}
    statistics = prepare(data, languages=recipe.language, seed=recipe.seed, folder=draft, tasks=tasks)
    digest = _training_text_digest(Corpus(draft))
    _require_trained_text(run, digest)  # Before the new folder replaces what is left of the old one.
    return {"statistics": statistics, "digest": digest}


def _training_text_digest(corpus: Corpus) -> str:
    digest = xxhash.xxh3_128()
    for text in itertools.chain.from_iterable(corpus.train_records()):
        digest.update(text.encode() + b"\xff")  # UTF-8 text never contains that byte.
    return digest.hexdigest()
