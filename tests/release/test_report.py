"""`report.html`, and the same tables on W&B."""

import base64
import html
import json
import re
import shutil

import pytest

from adapt import corpus, tokenizer
from adapt.recipe import load_recipe
from adapt.release.description import RunDescription
from adapt.release.report import held_out_chart, loss_chart, render_page
from adapt.tokenizer import growth_curve
from tests.projects import wandb_history, wandb_records

HOSTILE = '<img src=x onerror="document.title=1">'
ALONE = "training.stages=[]"


def sections(project):
    page = (project.output / "report.html").read_text()
    return dict(re.findall(r'<section id="(\w+)"(.*?)</section>', page, re.DOTALL))


def svg(url):
    return base64.b64decode(url.partition(",")[2]).decode()


@pytest.fixture
def full_run(project, tmp_path):
    """With a task, duplicates, and markup wherever the user's text reaches the page."""
    lines = (tmp_path / "kannada.txt").read_text().splitlines()
    source = tmp_path / f"{HOSTILE}.txt"
    source.write_text("".join(f"<b>{line}\n" for line in (*lines, *lines[:5])))
    rows = [{"text": line[:20], "topic": "ab"[index % 2]} for index, line in enumerate(lines[:6])]
    (tmp_path / "task.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {"name": HOSTILE, "type": "classification", "prompt": "{{ text }}", "answer": "topic"}
    settings = {
        "name": HOSTILE,
        "data.target": str(source),
        "evaluation.tasks": task | {"data": str(tmp_path / "task.jsonl")},
        "evaluation.samples": 2,
    }
    overrides = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    return project, [*overrides, "--until", "evaluation"]


def test_the_page_and_the_dashboard_hold_the_whole_run(full_run, tmp_path):
    project, arguments = full_run
    assert project.run(*arguments, "tracking={wandb: tests, text: true}") == 0
    found, report = sections(project), project.report()
    assert found.keys() >= {"headline", "tokens", "training", "results", "samples", "corpus", "method"}
    target = report["sets"]["target"]
    assert f"{target['base']['tokens_per_word']:.2f} →" in found["headline"]
    assert f"{target['result']['bits_per_byte']:.3f}" in found["results"]
    assert "repeats another document" in found["corpus"] and "(accuracy)" in found["results"]
    assert "&lt;b&gt;" in found["samples"]
    assert found["warnings"].count("<li>") == len(report["warnings"]) > 0

    page = (project.output / "report.html").read_text()
    assert HOSTILE not in page and HOSTILE in html.unescape(page) and str(tmp_path.parent) not in page
    assert {url[:5] for url in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}

    logged = {name.partition(".")[0] for row in wandb_history(project.output) for name in row}
    assert logged >= {
        f"report/{name}" for name in ("text", "tasks", "generation", "samples", "sources", "dropped")
    }
    updates = (item for record in wandb_records(project.output) for item in record.summary.update)
    summary = {item.key or ".".join(item.nested_key): item.value_json for item in updates}
    assert float(summary["bits_per_byte/target/result"]) == target["result"]["bits_per_byte"]


@pytest.mark.parametrize("method", ["bpe", "unigram"])
def test_a_new_tokenizer_has_a_page_without_base_or_training(project, method):
    assert project.run("model=null", f"tokenizer={{method: {method}, vocab_size: 9000}}") == 0
    found = sections(project)
    assert found.keys() == {"headline", "warnings", "tokens", "results", "corpus", "method"}
    assert "The base" not in found["tokens"] and "<img" in found["tokens"]
    assert "Add more text to get more" in found["warnings"]


def test_a_model_from_scratch_has_a_page_and_a_card(project):
    model = "model={scratch: {model_type: gpt2, n_layer: 1, n_embd: 16, n_head: 2}}"
    settings = ("tokenizer={method: bpe, vocab_size: 400}", "training.tokens=320", "data.replay=[]")
    assert project.run(model, *settings, "evaluation.samples=1") == 0
    found = sections(project)
    assert "→" not in found["headline"] and "random weights" in found["method"]
    assert "trained from scratch" in (project.output / "model" / "README.md").read_text()


@pytest.mark.parametrize(
    ("before", "after", "remark"),
    [
        (9.0, 3.0, '<p class="better">3.0× fewer</p>'),
        (2.0, 3.0, '<p class="worse">1.5× more</p>'),
        (2.0, 2.05, '<p class="">about the same</p>'),
    ],
)
def test_the_headline_says_which_way_tokens_per_word_went(finished, before, after, remark):
    report = finished.report()
    report["sets"]["target"]["base"]["tokens_per_word"] = before
    report["sets"]["target"]["result"] |= {"tokens_per_word": after, "words": 30}
    run = RunDescription(load_recipe(finished.output / "recipe.yaml"), report)
    page = render_page(run, {"result": finished.output / "tokenizer"}, ["ಕನ್ನಡ"], [])
    assert remark in page.partition("Tokens per word of Kannada")[2].partition("</div>")[0]


def test_the_headlines_speed_does_not_follow_the_clock(finished):
    report = finished.report()
    for metrics in report["generation"].values():
        metrics |= {"continuations": 30, "in_script": 1}
    report["generation"]["base"] |= {"characters_per_second": 40, "tokens_per_second": 100}
    report["generation"]["result"] |= {"characters_per_second": 20, "tokens_per_second": 10}  # A busy moment.
    run = RunDescription(load_recipe(finished.output / "recipe.yaml"), report)
    page = render_page(run, {"result": finished.output / "tokenizer"}, ["ಕನ್ನಡ"], [])
    assert "5.0× faster" in page.partition("Characters written per token")[2].partition("</div>")[0]


def test_the_growth_curve_passes_through_what_a_smaller_run_gives(finished, project):
    assert project.run(ALONE, "tokenizer.new_tokens=400") == 0
    texts = corpus.Corpus(finished.output / "corpus").held_out("target", 10_000)
    curve = dict(growth_curve(project.output / "tokenizer", project.report()["tokenizer"], texts))
    for run in (project, finished):
        metrics = tokenizer.measure(tokenizer.load(run.output / "tokenizer"), texts)
        assert curve[metrics["vocab_size"]] == metrics["tokens_per_word"]


def test_charts_stay_small_and_show_only_what_was_measured():
    metrics = [{"step": step, "stage": 0, "loss": step * 7 % 11} for step in range(1, 50_000)]
    assert len(loss_chart(metrics)) < 30_000
    assert held_out_chart(metrics, {}) is None
    metrics[-1]["held_out/target_bits_per_byte"] = 1.0
    drawing = svg(held_out_chart(metrics, {}))
    assert "target text" in drawing and "replay text" not in drawing


@pytest.mark.slow
def test_the_page_in_a_browser_at_desktop_and_phone_widths(full_run, program, tmp_path):
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    project, arguments = full_run
    assert project.run(*arguments) == 0
    alone = shutil.copy(project.output / "report.html", tmp_path / "mailed.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        for width in (1280, 768, 360):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(alone.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        assert page.locator(".run").inner_text() == HOSTILE
        base, result = (sentence.text_content() for sentence in page.locator(".sentence").all())
        assert base == result and base.startswith("<b>")
        assert any("Kannada" in font for font in fonts_of(page, ".sentence span"))
    assert set(requests) == {alone.as_uri()} and complaints == []


def fonts_of(page, selector):
    """Those that the browser drew with, which are not always those that the page asks for."""
    session = page.context.new_cdp_session(page)
    session.send("DOM.enable")
    session.send("CSS.enable")
    root = session.send("DOM.getDocument")["root"]["nodeId"]
    nodes = session.send("DOM.querySelectorAll", {"nodeId": root, "selector": selector})["nodeIds"]
    answers = (session.send("CSS.getPlatformFontsForNode", {"nodeId": node}) for node in nodes)
    return {font["familyName"] for answer in answers for font in answer["fonts"]}
