"""The steps before training, which run once and in one process."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from adapt import corpus, tokenizer
from adapt.console import log
from adapt.errors import AdaptError
from adapt.files import Json, write_text
from adapt.hub import fetch_model
from adapt.pipeline import reaches
from adapt.pipeline.fingerprints import EVAL_KEY, WEIGHTS_KEY, Fingerprints, differing_keys, text_digest
from adapt.pipeline.folder import RunFolder, ensure
from adapt.pipeline.record import Record, new_run_id, refuse_changes
from adapt.recipe import Recipe, dump_recipe
from adapt.release.licence import flag_conflicts
from adapt.release.upload import check_repository
from adapt.training.plan import Circumstances, resolve
from adapt.training.store import Role, open_store, write_store

_TOKENIZER_CHECK_BYTES = 1_000_000


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe
    base: Path | None
    record: Record | None = None
    """None unless a model is ready to train."""


def prepare(recipe: Recipe, until: str, *, restart: bool) -> Prepared:
    folder = RunFolder(recipe.folder)
    pins, trains = folder.read_pins(), recipe.trains and reaches(until, "embeddings")
    base = _check_access(recipe, pins, until, weights=trains)
    prints = Fingerprints.of(recipe, pins, weights=trains)
    if restart:
        folder.set_training_aside()
    earlier = Record.read(folder)
    begun = earlier.stages_begun(folder) if earlier else 0
    if earlier and begun:
        # These two are compared below, or not at all by a run that stops short of the model.
        postponed = {EVAL_KEY} if trains else {EVAL_KEY, WEIGHTS_KEY}
        changed = [key for key in differing_keys(earlier.inputs, prints.training) if key not in postponed]
        refuse_changes([*changed, *earlier.changed_settings(recipe.training, begun)], folder)
    folder.write_pins(pins)
    if not begun:
        write_text(folder.recipe, dump_recipe(recipe))

    summary = ensure(folder.corpus, prints.corpus, partial(_write_corpus, recipe, pins))
    prints = prints.given_splits(summary["digest"])
    if earlier and begun and earlier.inputs[EVAL_KEY] != summary["digest"]:
        refuse_changes([f"{EVAL_KEY}, and the difference overlaps the training text"], folder)
    if reaches(until, "tokenizer"):
        ensure(folder.tokenizer, prints.tokenizer, partial(_write_tokenizer, recipe, base, folder))
    if not trains:
        return Prepared(recipe, base)

    initial = ensure(folder.initial, prints.initial, partial(_write_initial, recipe, base, folder))
    ensure(folder.tokens, prints.tokenizer, partial(_write_tokens, recipe, folder))
    settings = earlier.continued_by(recipe.training, begun) if earlier and begun else recipe.training
    resolved = resolve(settings, _circumstances(recipe, folder, initial))
    same_run = earlier and (begun or (earlier.inputs, earlier.resolved) == (prints.training, resolved))
    record = Record(
        prints.training, recipe.training, resolved, earlier.run_id if earlier and same_run else new_run_id()
    )
    record.write(folder)
    recipe = recipe.model_copy(update={"training": resolved})
    write_text(folder.recipe, dump_recipe(recipe))
    return Prepared(recipe, base, record)


def _check_access(recipe: Recipe, pins: dict[str, str], until: str, *, weights: bool) -> Path | None:
    """Meet every refusal that the run could meet, before any long work. Returns the base's folder."""
    corpus.identify(recipe.data, pins)
    if recipe.base:
        if Path(recipe.base).is_relative_to(recipe.folder.resolve()):
            raise AdaptError("`model.base` lies in this run's own folder. Choose another `name` or `output`.")
        tokenizer.check_base(recipe.tokenizer, fetch_model(recipe.base, weights=False, pins=pins))
    if recipe.hub.repo and reaches(until, "release"):
        check_repository(recipe.hub)
    base = fetch_model(recipe.base, weights=weights, pins=pins) if recipe.base else None
    flag_conflicts(recipe, base)
    return base


def _write_corpus(recipe: Recipe, pins: dict[str, str], draft: Path) -> Json:
    statistics = corpus.prepare(
        recipe.data, languages=recipe.language, seed=recipe.seed, pins=pins, folder=draft
    )
    splits = corpus.Corpus(draft)
    digest = text_digest(itertools.chain(splits.train("target"), splits.train("replay")))
    return {"statistics": statistics, "digest": digest}


def _write_tokenizer(recipe: Recipe, base: Path | None, folder: RunFolder, draft: Path) -> Json:
    splits = corpus.Corpus(folder.corpus)
    return tokenizer.build(
        recipe.tokenizer,
        base=base,
        documents=partial(splits.train, "target"),
        held_out=splits.held_out("target", _TOKENIZER_CHECK_BYTES),
        other=splits.held_out("replay", _TOKENIZER_CHECK_BYTES),
        seed=recipe.seed,
        folder=draft,
    )


def _write_initial(recipe: Recipe, base: Path | None, folder: RunFolder, draft: Path) -> Json:
    from adapt import embeddings

    if base:
        summary = embeddings.adapt_base(base, folder.tokenizer, recipe.seed, draft)
    else:
        assert recipe.model and recipe.model.scratch
        summary = embeddings.create_random(recipe.model.scratch, folder.tokenizer, recipe.seed, draft)
    tokenizer.verify(draft, corpus.Corpus(folder.corpus).held_out("target", _TOKENIZER_CHECK_BYTES // 10))
    return summary


def _write_tokens(recipe: Recipe, folder: RunFolder, draft: Path) -> None:
    splits = corpus.Corpus(folder.corpus)
    counts: dict[Role, int] = {"target": len(recipe.data.target), "replay": len(recipe.data.replay)}
    sources = {role: [splits.train(role, index) for index in range(count)] for role, count in counts.items()}
    write_store(tokenizer.load(folder.tokenizer), sources, draft)


def _circumstances(recipe: Recipe, folder: RunFolder, initial: Json) -> Circumstances:
    streams = open_store(folder.tokens)
    replay_share = recipe.data.replay_share if any(stream.role == "replay" for stream in streams) else 0
    if recipe.base and not replay_share:
        log.warning("There is no replay text, so the model will forget other languages. Set `data.replay`.")
    target = sum(len(s.tokens) * recipe.data.target[s.index].weight for s in streams if s.role == "target")
    return Circumstances(
        epoch_tokens=math.ceil(target / (1 - replay_share)),
        context=initial["context"],
        has_new_rows=initial["new_rows"] > 0,
        from_scratch=recipe.base is None,
    )
