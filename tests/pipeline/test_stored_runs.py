"""Run folders that earlier releases wrote. An archive is never made again: a new format gets its own.

`format-1.tar.xz` was written by commit 1b9ad36. It is `Project.create` on `tiny_model(hidden_size=16)`,
stopped by SIGTERM after step 5 of 8, inside the second stage. `exported/` has the weights that this commit
exported from it. The paths in both recipes and in the checkpoints' `.metadata` were changed to /project.
"""

import math
import tarfile
from itertools import chain
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.projects import Project, adapt, same_weights

STOPPED_AT, STEPS = 5, 8


@pytest.fixture
def stored(tmp_path):
    """The project at another path than it was run at, with its text and its base."""
    archive = Path(__file__).with_name("stored_runs") / "format-1.tar.xz"
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("/project", str(tmp_path)))
    return Project(recipe, tmp_path / "run")


def prepared_files(project):
    files = (project.output.glob(f"{step}/**/*") for step in ("corpus", "tokenizer", "tokens", "initial"))
    return {path: path.stat().st_mtime_ns for path in chain.from_iterable(files)}


def test_a_stored_checkpoint_exports_the_weights_that_it_did(stored, tmp_path):
    assert adapt("export", stored.output, "--to", tmp_path / "now") == 0
    then, now = (load_file(tmp_path / name / "model.safetensors") for name in ("exported", "now"))
    assert same_weights(now, then) and not same_weights(now, stored.weights("initial"))


def test_a_stored_run_resumes_to_its_end_and_redoes_nothing(stored, capsys):
    files, metrics = prepared_files(stored), stored.metrics()
    assert len(metrics) == STOPPED_AT

    assert stored.run() == 0
    assert f"Resuming after step {STOPPED_AT} of {STEPS}" in capsys.readouterr().err
    assert prepared_files(stored) == files
    assert stored.metrics()[:STOPPED_AT] == metrics
    # The later losses are not pinned, since a release may improve on the soft targets.
    assert [step for step, loss in stored.losses() if math.isfinite(loss)] == [*range(1, STEPS + 1)]
    assert stored.report()["training"]["steps"] == STEPS
    assert (stored.output / "model" / "README.md").exists()
