"""`adapt evaluate` on what runs held out, and its page."""

import html
import json
import re
import shutil

import pytest

from adapt.corpus import Corpus
from adapt.errors import AdaptError
from adapt.evaluation.compare import compare
from adapt.evaluation.summary import print_report
from adapt.recipe import load_recipe
from adapt.release.comparison_page import render_comparison, write_page
from tests.projects import Project, adapt
from tests.release.conftest import program  # noqa: F401 - a fixture
from tests.tiny_models import SAMPLES, save_sibling

HOSTILE = "<b onclick=x>"
WORLD = SAMPLES / "kannada" / "world.txt"


@pytest.fixture(scope="module")
def other(tmp_path_factory, tiny_base):
    """An assistant, with more text than `finished` and with pairs."""
    folder = tmp_path_factory.mktemp("other")
    project = Project.create(folder, tiny_base)
    keys = {
        "output": str(folder / HOSTILE),
        "model.instruct": str(save_sibling(folder / "sibling")),
        "data.target": [str(folder / "kannada.txt"), str(WORLD)],
        "data.parallel": str(SAMPLES / "sentences.tsv"),
        "training.stages.1.lr": 0.002,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        assert (
            project.run(*(f"{key}={json.dumps(value)}" for key, value in keys.items()), "--until", "training")
            == 0
        )
    return folder / HOSTILE


@pytest.fixture(scope="module")
def compared(finished, other, tmp_path_factory):
    page = tmp_path_factory.mktemp("page") / "runs.html"
    names = [str(finished.output), str(other)]
    recipe = load_recipe(finished.recipe, ["evaluation={pairs: 4, samples: 1, replies: 2}"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        comparison = compare(names, {}, recipe)
    write_page(page, comparison, names)
    return comparison, page


def test_runs_are_scored_on_what_all_of_them_held_out(compared, finished, other):
    comparison, _ = compared
    first, second = ({*Corpus(run / "corpus").held_out("target")} for run in (finished.output, other))
    assert first & second < second
    for metrics in comparison["sets"]["target"].values():
        assert metrics["bytes"] == len("".join(first & second).encode())
    assert list(comparison["understanding"]["choose_pivot"]) == [str(finished.output), str(other)]
    assert list(comparison["assistant"]["scores"]["usable"]) == [str(other)]


def test_one_run_gets_the_figures_of_its_report(finished, tiny_base, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert adapt("evaluate", tiny_base, finished.output, "--recipe", finished.recipe, "--json", "--html") == 0
    found = json.loads(capsys.readouterr().out)["sets"]
    for name, sides in finished.report()["sets"].items():
        assert [each["bits_per_byte"] for each in found[name].values()] == pytest.approx(
            [each["bits_per_byte"] for each in sides.values()]
        )
    assert "2 models, side by side" in (tmp_path / "comparison.html").read_text()


def test_the_page_shows_each_run_and_how_they_differ(compared, other):
    comparison, file = compared
    page = file.read_text()
    found = dict(re.findall(r'<section id="(\w+)"(.*?)</section>', page, re.DOTALL))
    assert list(found) == ["charts", "differences", "translations", "replies", "results", "samples"]
    for metrics in comparison["sets"]["target"].values():
        assert f"{metrics['bits_per_byte']:.3f}" in found["results"]
    assert "on 32 instructions" in found["charts"] and "choosing" not in found["charts"]
    assert "choosing the English for Kannada" in found["results"]
    rows = [re.findall(r'">([^<]*)</td>', row) for row in found["differences"].split("<tr>")]
    assert ["training.stages.1.lr", "0.001", "0.002"] in rows and [
        "data.target.1.path",
        "",
        "world.txt",
    ] in rows
    assert "tokenizer.new_tokens" not in found["differences"]
    assert HOSTILE not in page and HOSTILE in html.unescape(page) and str(other.parent.parent) not in page


def test_only_the_assistant_that_cannot_answer_is_denied_its_gain(capsys):
    gain = {"bits_per_byte_change": {"difference": -1, "interval": [-1.1, -0.9], "verdict": "better"}}
    metrics = {"tokens_per_word": 2, "bits_per_byte": 2, "bits_per_byte_interval": None}
    metrics |= {"texts": 30, "words": 300}
    usable = {"examples": 10, "interval": None}
    comparison = {
        "sets": {"target/text.txt": {"a": metrics, "/x/b/run": metrics | gain, "/x/c/run": metrics | gain}},
        "assistant": {
            "scores": {"usable": {"/x/b/run": usable | {"score": 0.2}, "/x/c/run": usable | {"score": 1}}}
        },
    }
    print_report(comparison)
    *_, second, third = capsys.readouterr().out.splitlines()
    assert "a gain, but it cannot answer" in second and "better" in third
    page = render_comparison(comparison, ["a", "/x/b/run", "/x/c/run"], {})
    assert re.findall(r'<bdi>([^<]*)</bdi> <span><span class="better">', page) == ["c/run"]


def test_runs_that_share_no_held_out_text_are_refused(finished, tmp_path):
    copy = shutil.copytree(finished.output, tmp_path / "run")
    assert (
        Project(finished.recipe, copy).run(
            f"output={tmp_path / 'b'}", f"data.target={WORLD}", "--until", "corpus"
        )
        == 0
    )
    shutil.rmtree(copy / "corpus")
    with pytest.raises(AdaptError, match="has no corpus/"):
        compare([str(finished.output), str(copy)], {}, None)
    shutil.copytree(tmp_path / "b" / "corpus", copy / "corpus")
    with pytest.raises(AdaptError, match="no text in common"):
        compare([str(finished.output), str(copy)], {}, None)


@pytest.mark.parametrize(
    ("page", "cause"), [("text.txt", "takes the name of an HTML file"), ("absent/a.html", "no folder")]
)
def test_a_slip_in_the_page_s_name_is_refused_before_any_work(tmp_path, capsys, page, cause):
    (tmp_path / "text.txt").write_text("Rain")
    assert adapt("evaluate", "./model", "--text", tmp_path / "text.txt", "--html", tmp_path / page) == 2
    assert cause in capsys.readouterr().err and (tmp_path / "text.txt").read_text() == "Rain"


@pytest.mark.slow
def test_the_page_in_a_browser_at_desktop_and_phone_widths(compared, program):  # noqa: F811
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(compared[1].as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator(".run").inner_text() == f"run · {HOSTILE}" and complaints == []
