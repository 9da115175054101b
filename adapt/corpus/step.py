"""Step 1 of a run, which writes `corpus/`."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xxhash

from adapt.console import log
from adapt.corpus.additions import copy_earlier_corrections, copy_held_out, refuse_removed, write_additions
from adapt.corpus.corrections import Corrections, apply_corrections, read_table
from adapt.corpus.held_out import Unseen, identify_tasks
from adapt.corpus.pair_sources import identify_pairs, is_unchanged_since_format_1
from adapt.corpus.prepare import prepare, prepare_from_trained
from adapt.corpus.records import identify_chat
from adapt.corpus.sources import identify
from adapt.corpus.splits import Corpus
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.hub import PinnedHub
from adapt.recipe import Data, PairSource, Recipe
from adapt.runs.folder import RESTART_ADVICE, RunFolder
from adapt.runs.relocation import identify_or_recall
from adapt.runs.resume import BegunTraining, Run
from adapt.runs.steps import (
    Fingerprint,
    ensure_step,
    is_undamaged,
    require_undamaged,
    step_record,
    step_summary,
)


@dataclass(frozen=True)
class CorpusInputs:
    """What the corpus is made from, apart from the recipe's sources. Both are read once for each command."""

    tasks: Mapping[str, Unseen]
    """Test data to keep out of training, like `data.eval`."""
    corrections: Corrections

    def fingerprint(self) -> Fingerprint:
        return self.corrections.fingerprint() | identify_tasks(self.tasks)


def read_corrections(
    recipe: Recipe, hub: PinnedHub, begun: BegunTraining | None, previous: RunFolder | None
) -> Corrections:
    """Read the tables of `data.corrections`, and the run's own.

    Speakers may add to the run's own table at any time. So while training is under way, it counts as it was
    when training began, and its later rows wait for the next version.
    """
    if not recipe.trains:
        return Corrections()
    data, table = hub.pin_data(recipe.data), RunFolder(recipe.folder).corrections
    others = [each for each in data.corrections if not (each.path and each.path.resolve() == table.resolve())]
    listed = [row for source in others for row in read_table(source, data, recipe.language)]

    recorded = begun.folder if begun else previous
    own = Corrections.of(Corpus(recorded.corpus)).own if recorded else ()
    is_under_way = begun and (previous or not begun.is_finished)
    if table.exists() and not is_under_way:
        own = read_table(PairSource(path=table), data, recipe.language)
    elif own and not table.exists():
        log.warning("%s is gone. The run continues with the corrections that it has read.", table)
    return Corrections(listed, own)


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


def prepare_corpus(run: Run, inputs: CorpusInputs) -> None:
    summary = ensure_step(run.folder.corpus, run.fingerprints["corpus"], partial(_write_corpus, run, inputs))
    _require_trained_text(run, summary["digest"])


def _require_trained_text(run: Run, digest: str) -> None:
    if run.begun and digest != run.begun.record.corpus_digest:
        raise AdaptError(
            f"{run.folder.corpus} is missing or damaged, and preparing it again does not give the text that "
            f"the run was trained on. Restore that folder from a copy, or {RESTART_ADVICE}."
        )


def _write_corpus(run: Run, inputs: CorpusInputs, draft: Path) -> Json:
    recipe, folder, tasks = run.recipe, run.folder.corpus, inputs.tasks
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

    corpus, earlier = Corpus(draft), _earlier_corpus(run)
    prepare(data, languages=recipe.language, seed=recipe.seed, folder=draft, tasks=tasks, earlier=earlier)
    if earlier:
        refuse_removed(corpus, earlier, data, recipe.language)
        copy_held_out(corpus, earlier)
        copy_earlier_corrections(corpus, earlier)
    apply_corrections(corpus, inputs.corrections, data, recipe.language)
    write_additions(corpus, earlier, data)
    digest = _training_text_digest(corpus)
    _require_trained_text(run, digest)  # Before the new folder replaces what is left of the old one.
    return {"statistics": corpus.statistics(), "digest": digest}


def _earlier_corpus(run: Run) -> Corpus | None:
    if not run.previous:
        return None
    step_record(run.previous.corpus)  # This raises if the folder is missing.
    require_undamaged(run.previous.corpus)
    return Corpus(run.previous.corpus)


def _training_text_digest(corpus: Corpus) -> str:
    digest = xxhash.xxh3_128()
    for text in itertools.chain.from_iterable(corpus.train_records()):
        digest.update(text.encode() + b"\xff")  # UTF-8 text never contains that byte.
    return digest.hexdigest()
