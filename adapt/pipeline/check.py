"""What a run will cost, found before any of it is spent on training."""

from datetime import timedelta
from functools import partial

from adapt.pipeline.folder import RunFolder
from adapt.pipeline.launch import is_leader, prepared_once, start_accelerator
from adapt.pipeline.preparation import prepare
from adapt.recipe import Recipe


def check(recipe: Recipe, *, pilot: bool) -> None:
    """Prepare as a run would, since only that counts the tokens. The run then finds it done."""
    folder = RunFolder(recipe.folder)
    with prepared_once(folder, partial(prepare, recipe, "release", restart=False)) as prepared:
        if prepared.record is None:
            print("The recipe ends at the tokenizer, so there is nothing to train.")
            return
        from adapt.pipeline.forecast import check_resources, print_plan
        from adapt.pipeline.job import training_job
        from adapt.training.pilot import pilot_seconds

        job, accelerator = training_job(prepared.recipe, folder), start_accelerator(recipe.training.precision)
        if is_leader():
            print_plan(job, accelerator, folder)
        check_resources(job, accelerator)
        if pilot:
            left, ranks = timedelta(seconds=round(pilot_seconds(job, accelerator))), accelerator.num_processes
            if is_leader():
                agreement = f"The {ranks} ranks agree. " if ranks > 1 else ""
                print(f"{agreement}The steps that are left will take about {left} (h:mm:ss).")
