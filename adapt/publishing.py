"""How a result leaves its run folder: the release step and `adapt push`."""

import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from adapt import reporting
from adapt.console import log, print_table
from adapt.errors import AdaptError
from adapt.files import read_json
from adapt.launch import prepared_once
from adapt.recipe import UNDETERMINED, Recipe, load_recipe
from adapt.release.description import RunDescription
from adapt.release.licence import flag_conflicts, inherited_licences
from adapt.release.model_card import write_card
from adapt.release.regressions import regressions
from adapt.release.upload import published_files, upload
from adapt.run_folder import Run, RunFolder, TrainingRecord, require_whole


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
