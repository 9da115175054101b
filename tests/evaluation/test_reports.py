"""A run's report and `adapt evaluate`, from the command line."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from adapt.evaluation import comparison
from adapt.evaluation.report import headline_figures
from adapt.recipe import load_recipe
from tests.projects import Project, adapt
from tests.tiny_models import SAMPLES

WORDS = [{"word": f"rain {number}", "kan": "ಮಳೆ", "kind": "ab"[number % 2]} for number in range(12)]
KINDS = {"name": "[kinds]", "type": "classification", "prompt": "{{ word }}:", "answer": "kind"}
TRANSLATION = {"name": "words", "type": "translation", "prompt": "{{ word }} =", "answer": "kan", "shots": 1}
UNSEEN = (SAMPLES / "kannada" / "world.txt").read_text("utf-8").splitlines()


def save_rows(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))


def give_tasks(project, *tasks):
    save_rows(project.recipe.with_name("words.jsonl"), WORDS)
    recipe = yaml.safe_load(project.recipe.read_text())
    recipe["evaluation"] |= {"samples": 2, "tasks": [{"data": "words.jsonl", **task} for task in tasks]}
    project.recipe.write_text(yaml.safe_dump(recipe))


@pytest.fixture(scope="module")
def examined(tmp_path_factory, tiny_base):
    """A finished run with two tasks, and an extra set that ends in a document longer than the context."""
    project = Project.create(tmp_path_factory.mktemp("examined"), tiny_base)
    lines = [*(" ".join(line.split()[:4]) for line in UNSEEN[:7]), UNSEEN[7]]
    project.recipe.with_name("unseen.txt").write_text("\n".join(lines), "utf-8")
    project.recipe.write_text(
        project.recipe.read_text().replace("data:", "data:\n  eval: {unseen: unseen.txt}")
    )
    give_tasks(project, KINDS, TRANSLATION)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        assert project.run() == 0
    return project


def test_the_report_sets_the_result_beside_its_base(examined):
    report = examined.report()
    base, result = report["sets"]["eval/unseen"].values()
    assert base["bytes"] == result["bytes"]
    assert base["tokens"] > 2 * result["tokens"]
    change = result["bits_per_byte_change"]
    assert change["difference"] == pytest.approx(result["bits_per_byte"] - base["bits_per_byte"])
    assert change["verdict"] == "better"

    kinds, words = (report["tasks"][name]["result"] for name in ("[kinds]", "words"))
    assert (kinds["metric"], kinds["examples"], kinds["chance"], kinds["above_chance"]) == (
        "accuracy",
        12,
        0.5,
        False,
    )
    assert (words["metric"], words["examples"]) == ("chrf", 11)
    assert "On the task [kinds], the result is not clearly above chance." in report["warnings"]

    figures = headline_figures(report)
    assert figures["bits_per_byte/eval/unseen/change_high"] == change["interval"][1]
    assert figures["tasks/[kinds]/result_low"] == kinds["interval"][0]
    assert figures["generation/valid_utf8/base"] == report["generation"]["base"]["valid_utf8"]


def test_the_resolved_recipe_keeps_its_tasks(examined):
    assert load_recipe(examined.output / "recipe.yaml").evaluation == load_recipe(examined.recipe).evaluation


def test_evaluate_gives_the_reports_figures(examined, tiny_base, capsys):
    text = examined.recipe.with_name("unseen.txt")
    assert (
        adapt("evaluate", tiny_base, examined.output, "--text", text, "--recipe", examined.recipe, "--json")
        == 0
    )
    found, report = json.loads(capsys.readouterr().out), examined.report()
    for side, model in (("base", tiny_base), ("result", examined.output)):
        ours, theirs = found["sets"][str(text)][str(model)], report["sets"]["eval/unseen"][side]
        assert ours["bits_per_byte"] == pytest.approx(theirs["bits_per_byte"])
        assert ours["bits_per_byte_interval"] == pytest.approx(theirs["bits_per_byte_interval"])
        assert found["tasks"]["[kinds]"][str(model)] == report["tasks"]["[kinds]"][side]


def test_tables_show_chance_intervals_and_samples(examined, capsys):
    assert adapt("evaluate", examined.output, "--recipe", examined.recipe) == 0
    assert "50.0%" in capsys.readouterr().out
    assert examined.run() == 0
    output = capsys.readouterr().out
    for words in (
        "change (95% interval)",
        "[kinds] (accuracy)",
        "words (chrF)",
        "stays in script",
        "  result: …",
    ):
        assert words in output


def test_a_changed_task_file_redoes_the_report_but_not_the_bases_other_scores(
    examined, tmp_path, monkeypatch
):
    shutil.copytree(examined.recipe.parent, tmp_path, dirs_exist_ok=True)
    project, scored, score = (
        Project(tmp_path / "recipe.yaml", tmp_path / "run"),
        [],
        comparison.bits_and_bytes,
    )
    monkeypatch.setattr(
        comparison, "bits_and_bytes", lambda *given: scored.append(given[-1]) or score(*given)
    )
    assert project.run(f"output={project.output}") == 0
    assert scored == []

    save_rows(tmp_path / "words.jsonl", WORDS[:8])
    assert project.run(f"output={project.output}") == 0
    assert [side["examples"] for side in project.report()["tasks"]["[kinds]"].values()] == [8, 8]
    assert {label.split()[1] for label in scored} == {"result"}
    before, after = (each.report()["sets"]["target"]["base"] for each in (examined, project))
    assert after["bits_per_byte"] == before["bits_per_byte"]


def test_a_faulty_task_stops_a_run_before_its_first_step(project, capsys):
    give_tasks(project, KINDS | {"answer": "label"})
    assert project.run() == 2
    assert "The task [kinds]: " in capsys.readouterr().err
    assert not (project.output / "corpus").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["./model"], "nothing to measure"),
        (["./model", "--text", "absent.txt"], "no file or folder"),
        (["./model", "--text", "run/run.json", "./model"], "named twice"),
        (["./model", "--text", "text.txt"], "no folder at ./model"),
        (["run", "--text", "text.txt"], "has no model yet"),
    ],
)
def test_evaluate_names_what_is_wrong(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "run.json").write_text("{}")
    (tmp_path / "text.txt").write_text("Rain")
    assert adapt("evaluate", *arguments) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_english_is_scored_with_and_without_replay_and_the_mix_is_counted(tmp_path, tiny_base):
    english = {}
    for share in (0, 0.2):
        project = Project.create(tmp_path / str(share), tiny_base)
        stage = "training.stages=[{train: all, tokens: 8000, lr: 3e-3}]"
        assert project.run(f"data.replay_share={share}", stage, "training.checkpoint_every=50") == 0
        report = project.report()
        replayed = sum(
            count for name, count in report["training"]["mix"].items() if name.startswith("replay")
        )
        assert replayed / report["training"]["tokens"] == pytest.approx(share, abs=0.01)
        english[share] = {side: each["bits_per_byte"] for side, each in report["sets"]["replay"].items()}
    assert english[0]["base"] == english[0.2]["base"]
    assert english[0]["result"] > english[0.2]["result"]


@pytest.mark.slow
def test_a_hub_task_is_read_once_and_scored_with_no_hub(project, tmp_path):
    from tests.corpus.test_hub import DatasetHub

    give_tasks(project, KINDS | {"data": {"dataset": "team/words"}})
    command = [sys.executable, "-m", "adapt", "run", project.recipe]
    with DatasetHub() as hub:
        hub.add_model("team/words").files = {"test.jsonl": (tmp_path / "words.jsonl").read_bytes()}
        environment = {**os.environ, **hub.environment(tmp_path / "home")}
        subprocess.run([*command, "--until", "corpus"], env=environment, check=True)
    subprocess.run(command, env=environment | {"HF_HUB_OFFLINE": "1"}, check=True)
    assert project.report()["tasks"]["[kinds]"]["result"]["examples"] == len(WORDS)
