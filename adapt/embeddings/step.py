"""Step 3 of a run, which tokenizes the data and writes `initial/`, the model that training starts from."""

import shutil
from functools import partial
from pathlib import Path

from adapt import tokenizer
from adapt.console import log
from adapt.corpus import Corpus
from adapt.data.prepare import prepare_conversations, prepare_tokens
from adapt.errors import AdaptError
from adapt.files import Json
from adapt.hub import PinnedHub
from adapt.recipe import Recipe, TokenizerSettings
from adapt.runs.folder import RunFolder, link_or_copy
from adapt.runs.resume import Run
from adapt.runs.steps import (
    ensure_step,
    is_current,
    remove_step,
    require_undamaged,
    step_record,
    step_summary,
)

# Enough held-out text to show that a saved model loads its tokenizer correctly.
_CHECK_BYTES = 100_000


def check_sibling(recipe: Recipe, hub: PinnedHub) -> None:
    """Check that `model.instruct` has the base's vocabulary, so that their weights can be subtracted."""
    if not (recipe.base and recipe.instruct):
        return
    base, instruct = (
        tokenizer.load(hub.fetch_model(name, weights=False)) for name in (recipe.base, recipe.instruct)
    )
    ordinary = (index for index in range(base.size) if index not in base.added)
    if any(base.backend.id_to_token(index) != instruct.backend.id_to_token(index) for index in ordinary):
        raise AdaptError(
            "`model.instruct` has a different vocabulary from `model.base`. Set it to the instruction-tuned "
            "version of that same base."
        )


def choose_vocabulary(run: Run) -> tuple[TokenizerSettings, Json | None]:
    """Return the tokenizer's settings and, if they were chosen by measuring the base, the reasons."""
    recipe, fingerprint = run.recipe, run.fingerprints["tokenizer"]
    is_settled = run.previous or is_current(run.folder.tokenizer, fingerprint)
    if fingerprint.get("tokenizer.method") != "auto" or is_settled:
        return recipe.tokenizer, None
    from adapt.embeddings.token_choice import choose_tokens

    assert recipe.base
    base = run.hub.fetch_model(recipe.base, weights=True)
    return choose_tokens(recipe.tokenizer, base, run.folder.corpus, recipe.seed, recipe.training.precision)


def prepare_initial_model(run: Run) -> None:
    folder, recipe = run.folder, run.recipe
    # Conversations come first, so that an error in them shows before the long work.
    if recipe.instruct or recipe.data.has_chat:
        ensure_step(folder.assistant, run.fingerprints["assistant"], partial(_write_assistant, run))
    else:
        remove_step(folder.assistant)
    if recipe.data.has_chat:
        prepare_conversations(run)
    prepare_tokens(run)
    write = partial(_copy_finished_model, run.previous) if run.previous else partial(_write_initial, run)
    ensure_step(folder.initial, run.fingerprints["initial"], write)


def _write_assistant(run: Run, draft: Path) -> Json:
    from adapt.embeddings.chat_vector import write_assistant

    if run.previous:  # That model has its template, and the chat vector is in its weights already.
        write_assistant(run.previous.model, None, None, draft)
        return step_summary(run.previous.assistant)
    instruct = run.hub.fetch_model(run.recipe.instruct, weights=True) if run.recipe.instruct else None
    return write_assistant(run.folder.tokenizer, run.base, instruct, draft)


def _copy_finished_model(previous: RunFolder, draft: Path) -> Json:
    """A version starts from the model of the one before. The summary also lists the earlier versions."""
    from adapt.embeddings.initialize import read_new_ids, write_new_ids

    record, initial = step_record(previous.model), step_summary(previous.initial)
    require_undamaged(previous.model)
    for name in record["digests"]:
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        # Users may edit a model's small files in place, so only the weights are shared.
        copy = link_or_copy if name.endswith(".safetensors") else shutil.copyfile
        copy(previous.model / name, draft / name)

    pruning = record["summary"].get("pruning")
    write_new_ids(draft, [] if pruning else read_new_ids(previous.initial))
    trained = {key: record["summary"][key] for key in ("tokens", "steps")}
    initial.pop("start", None)  # It compares the first version's initial model with the base.
    return initial | {"versions": [*initial.get("versions", ()), trained], "pruning": pruning, "warnings": []}


def _write_initial(run: Run, draft: Path) -> Json:
    from adapt.data.chat_template import is_assistant
    from adapt.embeddings.initialize import initialize_base, initialize_random

    recipe, folder = run.recipe, run.folder
    if run.base:
        init, untie, precision = recipe.embeddings.init, recipe.embeddings.untie, recipe.training.precision
        summary = initialize_base(run.base, folder, init, recipe.seed, draft, precision, untie)
    else:
        assert recipe.model and recipe.model.scratch
        summary = initialize_random(recipe.model.scratch, folder.tokenizer, recipe.seed, draft)
    tokenizer.verify(draft, Corpus(folder.corpus).held_out("target", _CHECK_BYTES))

    rules_out_aligned = recipe.embeddings.init != "auto" or recipe.tokenizer.method == "keep" or not run.base
    if recipe.data.dictionary and summary["init"] != "aligned" and rules_out_aligned:
        summary["warnings"].append(
            f"The dictionary was not used for the embeddings, which start from `{summary['init']}`. Only "
            "`aligned` reads it, for the new tokens of a pretrained base."
        )
    for warning in summary["warnings"]:
        log.warning("%s", warning)
    if run.base and not recipe.data.has_chat and is_assistant(run.base):
        log.warning(
            "The base is an assistant, but text alone will not teach it to chat in the new language. Set "
            "`data.chat` or `data.synthetic_chat`."
        )
    return summary
