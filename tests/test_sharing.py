"""Work that the leader shares out. Run as a script, this is one rank of a job, with `adapt`'s arguments."""

import json
import re
import shutil
import sys
from collections import Counter
from functools import wraps
from pathlib import Path

import pytest
import yaml

from adapt import AdaptError
from adapt.cli import main
from adapt.data import token_store
from adapt.evaluation import generation, likelihood
from adapt.runs import ranks
from tests.model.families import published_model
from tests.projects import ROOT, Project, finish, free_port, start
from tests.tiny_models import save_base

SHARED = [
    (token_store, "_encode_share"),
    (likelihood, "_window_losses"),
    (likelihood, "choice_losses"),
    (generation, "_write_batch"),
]
TASKS = [
    {
        "name": "kinds",
        "type": "classification",
        "data": "words.jsonl",
        "prompt": "{{ word }}:",
        "answer": "kind",
    },
    {
        "name": "words",
        "type": "translation",
        "data": "words.jsonl",
        "prompt": "{{ word }} =",
        "answer": "kan",
    },
]


def start_ranks(count, *arguments):
    job = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    places = ({"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count))
    return [
        start(sys.executable, "-m", "tests.test_sharing", *arguments, env=job | place, cwd=ROOT)
        for place in places
    ]


def measures(project):
    """All of the report but the tokenizers' speed."""
    return json.loads(re.sub(r'"bytes_per_second": [^,}]+', '"speed": 0', json.dumps(project.report())))


@pytest.mark.slow
def test_two_ranks_share_the_work_and_get_what_one_does(tmp_path, finished):
    """On multimodal Gemma 3, for whose idle image encoder DDP must not wait."""
    base = save_base(tmp_path / "base", published_model("gemma3"))
    (base / "preprocessor_config.json").write_text("{}")
    project = Project.create(tmp_path, base)
    rows = ({"word": f"rain {n}", "kan": "ಮಳೆ"[: 1 + n % 3], "kind": "ab"[n % 2]} for n in range(21))
    project.recipe.with_name("words.jsonl").write_text("\n".join(map(json.dumps, rows)))
    recipe = yaml.safe_load(project.recipe.read_text())
    recipe["evaluation"] = {"tasks": TASKS, "samples": 0}
    recipe["training"]["hours"] = 1000
    project.recipe.write_text(yaml.safe_dump(recipe))

    _, follower = (finish(rank)[0] for rank in start_ranks(2, "run", project.recipe))
    calls = json.loads(follower)
    assert calls["choice_losses"] == 2 * 10 and calls["_write_batch"] == 2
    assert calls["_encode_share"] and calls["_window_losses"]
    assert not list(project.output.glob(".ranks-*"))
    assert (project.output / "model" / "preprocessor_config.json").exists()
    for name in ("target.0.bin", "replay.0.bin"):
        assert (project.output / "tokens" / name).read_bytes() == (
            finished.output / "tokens" / name
        ).read_bytes()

    together = measures(project)
    (project.output / "report.json").unlink()
    shutil.rmtree(project.output / ".evaluation")
    assert project.run() == 0
    assert measures(project) == together


@pytest.mark.slow
def test_a_followers_fault_is_said_by_the_leader_alone(tmp_path):
    leader, follower = (finish(rank, 2)[1] for rank in start_ranks(2, "refuse", tmp_path))
    assert "7 is odd" in leader and "odd" not in follower and "Traceback" not in follower


def halved(numbers):
    if odd := [number for number in numbers if number % 2]:
        raise AdaptError(f"{odd[0]} is odd")
    return [number // 2 for number in numbers]


def refuse(root):
    from adapt.runs.folder import RunFolder

    try:
        with ranks.start_job(RunFolder(root)):
            assert ranks.lead(lambda: ranks.share_out(halved, [2, 4, 6])) == [1, 2, 3]
            ranks.lead(lambda: ranks.share_out(halved, [2, 7]))
    except AdaptError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def run_counting_calls(arguments):
    def counted(function):
        @wraps(function)
        def call(*values, **options):
            calls[function.__name__] += 1
            return function(*values, **options)

        return call

    calls = Counter()
    for module, name in SHARED:
        setattr(module, name, counted(getattr(module, name)))
    token_store._BATCH_CHARACTERS = 300
    status = main(arguments)
    print(json.dumps(calls))
    sys.exit(status)


if __name__ == "__main__":
    if sys.argv[1] == "refuse":
        refuse(Path(sys.argv[2]))
    else:
        run_counting_calls(sys.argv[1:])
