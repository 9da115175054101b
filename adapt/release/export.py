"""`adapt export`: a run as a plain model, a peft adapter or a GGUF file."""

import shutil
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from adapt.console import log
from adapt.corpus import Corpus
from adapt.errors import AdaptError
from adapt.files import atomic_folder, require_unused
from adapt.recipe import Recipe, Role, load_recipe
from adapt.release.licence import inherited_licences
from adapt.runs.checkpoints import best_checkpoint, list_checkpoints, steps_done
from adapt.runs.folder import RunFolder
from adapt.runs.migrate import open_run_folder
from adapt.runs.resume import TrainingRecord
from adapt.runs.steps import require_undamaged, step_record
from adapt.training.plan import Plan

# How much of each kind of text is used to compare llama.cpp's token ids with the model's own.
_GGUF_CHECK_BYTES = 100_000


def export(
    root: Path,
    wanted: str | None,
    destination: Path,
    *,
    gguf: bool,
    quantize: str | None = None,
    adapter: bool = False,
) -> int:
    """Write a plain model, a peft adapter, or a GGUF file with its Modelfile, and return its step.

    `wanted` is a step, `best`, or None for the finished model or else the latest checkpoint.
    """
    folder = open_run_folder(root)
    hub, record = folder.pinned_hub(), TrainingRecord.read(folder)
    if not (record and (folder.model.exists() or steps_done(folder.checkpoints))):
        raise AdaptError(f"{root} holds no checkpoint. Give the folder of a run that has trained.")
    if adapter and record.version > 1:
        raise AdaptError(
            f"Version {record.version} was trained on from another version and not from the base, so no "
            "adapter can hold it. Export the whole model, without --adapter."
        )
    require_unused(destination)
    recipe = load_recipe(folder.recipe)
    step = None if wanted else _delivered_step(folder)
    if step is not None:
        write_model = partial(_copy_model, folder.model)
    else:
        step = _checkpoint_step(folder, wanted)
        write_model = partial(_export_checkpoint, folder, recipe, Plan.of(record.resolved), step)

    with atomic_folder(destination.resolve()) as draft:
        if gguf:
            _write_gguf(folder, write_model, draft / f"{recipe.name}.gguf", quantize)
        elif adapter:
            from adapt.release.adapter import export_adapter

            if recipe.tokenizer.prune:
                log.warning("An adapter keeps all of its base's tokens, whatever `tokenizer.prune` says.")
            texts = _check_texts(folder)
            export_adapter(folder, Plan.of(record.resolved), step, hub, recipe.base, texts, draft)
        else:
            write_model(draft)
        base, instruct = hub.fetch_notices(recipe.base), hub.fetch_notices(recipe.instruct)
        inherited_licences(recipe, base, instruct).write_notices(draft)
    return step


def _delivered_step(folder: RunFolder) -> int | None:
    """Return the step that `model/` holds, or None if there is no model or training has continued since."""
    if not folder.model.exists():
        return None
    summary = step_record(folder.model)["summary"]
    if steps_done(folder.checkpoints) > summary["steps"]:
        return None
    return summary["delivered_step"]


def _checkpoint_step(folder: RunFolder, wanted: str | None) -> int:
    steps = [checkpoint.step for checkpoint in list_checkpoints(folder.checkpoints)]
    if wanted is None:
        return steps[-1]
    best = best_checkpoint(folder.checkpoints)
    choices = ({"best": best.step} if best else {}) | {str(step): step for step in steps}
    step = choices.get(wanted.removeprefix("step-").lstrip("0"))
    if step is None:
        raise AdaptError(f"{folder.root} has no checkpoint {wanted}. It has: {', '.join(choices) or 'none'}.")
    return step


def _export_checkpoint(folder: RunFolder, recipe: Recipe, plan: Plan, step: int, destination: Path) -> None:
    from adapt.embeddings.pruning import prune_model
    from adapt.training.weights import export_model

    export_model(folder, plan, step, destination)
    if recipe.tokenizer.prune and not step_record(folder.initial)["summary"].get("pruning"):
        prune_model(folder, recipe.tokenizer.prune, destination)


def _copy_model(model: Path, destination: Path) -> None:
    require_undamaged(model)
    shutil.copytree(model, destination, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)


def _write_gguf(folder: RunFolder, write_model: Callable[[Path], None], file: Path, kind: str | None) -> None:
    from adapt.release import gguf, gguf_weights
    from adapt.release.llama_cpp import LlamaCpp
    from adapt.release.modelfile import write_modelfile

    if not (folder.corpus.exists() and folder.tokenizer.exists()):
        raise AdaptError(
            f"{folder.root} has no corpus to check a GGUF file on. Export a run that has its own."
        )
    require_undamaged(folder.corpus, folder.initial)
    tools = LlamaCpp.find(quantizes=bool(kind))
    by_role, summary = _check_texts(folder), step_record(folder.tokenizer)["summary"]
    texts = [text for role in by_role.values() for text in role]
    log.info("Checking the tokenizer under llama.cpp")
    gguf.check_tokenizer(tools, folder.initial, texts, summary)
    log.info("Converting the model")
    with TemporaryDirectory(dir=file.parent) as temporary:
        model = Path(temporary)
        write_model(model)
        pre_tokenizer = gguf.write_gguf(tools, model, texts, summary, file)
        file = gguf_weights.check_and_quantize(tools, model, file, by_role, kind)
        needs_recent_ollama = gguf.needs_recent_ollama(model, pre_tokenizer, summary)
        write_modelfile(model, file, needs_recent_ollama=needs_recent_ollama)
    if needs_recent_ollama:
        log.info("This model needs Ollama 0.30 or later. Earlier ones refuse it with `unknown parameter`.")


def _check_texts(folder: RunFolder) -> dict[str, list[str]]:
    """Return texts by role: held-out text, then training text, since a small corpus holds out little."""
    splits, texts = Corpus(folder.corpus), {}
    roles: tuple[Role, ...] = ("target", "replay")
    for role in roles:
        trained = (document[:1000] for document in islice(splits.train(role), _GGUF_CHECK_BYTES // 1000))
        texts[role] = [*splits.held_out(role, _GGUF_CHECK_BYTES), *trained]
    return {role: documents for role, documents in texts.items() if documents}
