"""How a result leaves its run folder: the release step, `adapt push` and `adapt export`."""

import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from adapt import reporting
from adapt.console import log, print_table
from adapt.corpus import Corpus
from adapt.errors import AdaptError
from adapt.files import atomic_folder, read_json, require_unused
from adapt.launch import prepared_once
from adapt.recipe import UNDETERMINED, Recipe, load_recipe
from adapt.release.description import RunDescription
from adapt.release.licence import flag_conflicts, inherited_licences
from adapt.release.model_card import write_card
from adapt.release.regressions import regressions
from adapt.release.upload import published_files, upload
from adapt.run_folder import Run, RunFolder, TrainingRecord, require_whole, step_record
from adapt.training.checkpoints import best_checkpoint, list_checkpoints, steps_done
from adapt.training.plan import Plan

# Of each kind of text, this much must get the same ids from llama.cpp as from the model's own tokenizer.
_GGUF_CHECK_BYTES = 100_000
# Some 3,000 tokens, which a laptop scores in a minute or two with a model of billions of parameters.
_QUANTIZATION_CHECK_BYTES = 30_000


def release(run: Run) -> None:
    """A run's last step: write the model card, and upload if the recipe names a repository."""
    _write_card(run)
    log.info("The result is in %s", run.result)
    if run.recipe.hub.repo:
        _refuse_worse_result(run)
        log.info("Published at %s", upload(run.result, run.recipe.hub))


def _refuse_worse_result(run: Run) -> None:
    found = regressions(run.recipe, read_json(run.folder.report))
    if not found:
        return
    figures = "".join(f"  {regression}\n" for regression in found)
    command = shlex.join(["adapt", "push", str(run.folder.root), f"hub.repo={run.recipe.hub.repo}"])
    raise AdaptError(
        f"The result is worse than its base, so it was not uploaded to {run.recipe.hub.repo}:\n{figures}"
        f"{run.folder.page} says what would help. To upload the result as it is, run `{command}`."
    )


def warn_of_conflicts(recipe: Recipe, base: Path | None, instruct: Path | None) -> None:
    """What would be wrong with the published result: said before training, and again before the upload."""
    if recipe.hub.repo and UNDETERMINED in recipe.language:
        log.warning(
            "`language` is %s, so the card of %s names no language. Set your ISO 639-3 code, such as kan.",
            UNDETERMINED,
            recipe.hub.repo,
        )
    flag_conflicts(recipe, base, instruct)


def _write_card(run: Run) -> None:
    instruct = run.hub.fetch_notices(run.recipe.instruct) if run.record else None
    warn_of_conflicts(run.recipe, run.base, instruct)
    inherited = inherited_licences(run.recipe, run.base, instruct)
    if inherited.instruct and not instruct:
        inherited = inherited.with_earlier_card(run.result)
    write_card(run.result, RunDescription(run.recipe, read_json(run.folder.report)), inherited)


def push(root: Path, overrides: Sequence[str], *, dry_run: bool) -> None:
    """The release step again, from the run folder alone. It uploads a worse result too, and its card."""
    folder = RunFolder(root)
    if not (folder.manifest.is_file() and folder.recipe.is_file()):
        raise AdaptError(
            f"{root} is no run folder. Give the folder that `adapt run` wrote, such as runs/NAME."
        )
    with prepared_once(folder, partial(_finished_run, folder, overrides)) as run:
        _write_card(run)
        for regression in regressions(run.recipe, read_json(folder.report)):
            log.warning("The result is worse than its base (%s).", regression)
        if dry_run:
            _print_upload(run)
        else:
            print(upload(run.result, run.recipe.hub, replaces_card=True))


def _finished_run(folder: RunFolder, overrides: Sequence[str]) -> Run:
    if foreign := [override for override in overrides if not override.startswith(("hub.", "hub="))]:
        raise AdaptError(f"Only `hub` keys can be set here, not {foreign[0]}. `adapt run` takes the others.")
    hub, recipe = folder.read_manifest(), load_recipe(folder.recipe, overrides)
    if not recipe.hub.repo:
        raise AdaptError("The recipe names no repository. Add hub.repo=OWNER/NAME to the command.")
    base = hub.fetch_model(recipe.base, weights=False) if recipe.base else None
    run = Run(recipe, folder, hub, base, TrainingRecord.read(folder) if recipe.trains else None)
    is_trained = not recipe.trains or (run.record and not run.needs_training)
    if not (is_trained and reporting.describes_result(run)):
        raise AdaptError(f"The run in {folder.root} has not finished. Finish it with `adapt run`, then push.")
    require_whole(run.result)
    return run


def _print_upload(run: Run) -> None:
    files, hub = published_files(run.result), run.recipe.hub
    print_table(["file", "bytes"], ([name, f"{path.stat().st_size:,}"] for name, path in files.items()))
    visibility = "private" if hub.private else "public"
    gate = f", gated with {hub.gated} approval" if hub.gated else ""
    print(f"\nThese would go to {hub.repo} ({visibility}{gate}) in one commit. Nothing was sent.")
    print(f"Read the card first: {run.result / 'README.md'}")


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
    folder = RunFolder(root)
    hub, record = folder.read_manifest(), TrainingRecord.read(folder)
    if not (record and (folder.model.exists() or steps_done(folder.checkpoints))):
        raise AdaptError(f"{root} holds no checkpoint. Give the folder of a run that has trained.")
    require_unused(destination)
    recipe = load_recipe(folder.recipe)
    if not wanted and (step := _delivered_step(folder)) is not None:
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
            export_adapter(folder, Plan.of(record.resolved), step, hub, recipe.base, draft)
        else:
            write_model(draft)
        base, instruct = hub.fetch_notices(recipe.base), hub.fetch_notices(recipe.instruct)
        inherited_licences(recipe, base, instruct).write_notices(draft)
    return step


def _delivered_step(folder: RunFolder) -> int | None:
    """The step that `model/` holds, unless training has gone on since."""
    if not folder.model.exists():
        return None
    summary = step_record(folder.model)["summary"]
    if steps_done(folder.checkpoints) > summary["steps"]:
        return None
    return summary.get("delivered_step", summary["steps"])  # The first runs of format 1 lack the key.


def _checkpoint_step(folder: RunFolder, wanted: str | None) -> int:
    steps = [checkpoint.step for checkpoint in list_checkpoints(folder.checkpoints)]
    if wanted is None:
        return steps[-1]
    best = best_checkpoint(folder.checkpoints)
    choices = ({"best": best.step} if best else {}) | {str(step): step for step in steps}
    if (step := choices.get(wanted.removeprefix("step-").lstrip("0"))) is None:
        raise AdaptError(f"{folder.root} has no checkpoint {wanted}. It has: {', '.join(choices) or 'none'}.")
    return step


def _export_checkpoint(folder: RunFolder, recipe: Recipe, plan: Plan, step: int, destination: Path) -> None:
    from adapt.embeddings.pruning import prune_model
    from adapt.training.weights import export_model

    export_model(folder, plan, step, destination)
    if recipe.tokenizer.prune:
        prune_model(folder, recipe.tokenizer.prune, destination)


def _copy_model(model: Path, destination: Path) -> None:
    require_whole(model)
    shutil.copytree(model, destination, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)


def foretell_gguf(folder: RunFolder) -> None:
    """Say what the tokenizer will cost under llama.cpp, while it can still be changed."""
    from adapt.release import gguf

    splits = Corpus(folder.corpus)
    texts = [*splits.held_out("target", _GGUF_CHECK_BYTES), *splits.held_out("replay", _GGUF_CHECK_BYTES)]
    gguf.foretell(folder.tokenizer, texts, step_record(folder.tokenizer)["summary"])


def _write_gguf(folder: RunFolder, write_model: Callable[[Path], None], file: Path, kind: str | None) -> None:
    from adapt.release import gguf
    from adapt.release.llama_cpp import LlamaCpp
    from adapt.release.modelfile import write_modelfile

    if not (folder.corpus.exists() and folder.tokenizer.exists()):
        raise AdaptError(
            f"{folder.root} has no corpus to check a GGUF file on. Export a run that has its own."
        )
    require_whole(folder.corpus, folder.initial)
    tools = LlamaCpp.find(quantizes=bool(kind))
    texts, summary = list(_gguf_check_texts(folder)), step_record(folder.tokenizer)["summary"]
    log.info("Checking the tokenizer under llama.cpp")
    gguf.check_tokenizer(tools, folder.initial, texts, summary)
    log.info("Converting the model")
    with TemporaryDirectory(dir=file.parent) as temporary:
        write_model(model := Path(temporary))
        gguf.write_gguf(tools, model, texts, summary, file)
        if kind:
            log.info("Quantising it")
            held_out = Corpus(folder.corpus).held_out("target", _QUANTIZATION_CHECK_BYTES)
            file = gguf.quantize(tools, model, file, kind, held_out)
        write_modelfile(model, file)


def _gguf_check_texts(folder: RunFolder) -> Iterator[str]:
    """With some training text, since a small corpus holds out too little to show a difference."""
    splits = Corpus(folder.corpus)
    for role in ("target", "replay"):
        yield from splits.held_out(role, _GGUF_CHECK_BYTES)
        yield from (document[:1000] for document in islice(splits.train(role), _GGUF_CHECK_BYTES // 1000))
