"""What the terminal, the page and the card lead with, and what they say of training.

`report-9d6d623.json` is as that release wrote it for the toy project, with pairs, a task and an assistant.
"""

import re
import shutil
from pathlib import Path

import pytest

from adapt.evaluation.findings import findings, report_warnings
from adapt.evaluation.verdicts import qualify_gains
from adapt.files import read_json
from adapt.recipe import load_recipe
from adapt.release import report as page_module
from adapt.release.description import RunDescription
from adapt.release.headlines import headlines
from adapt.release.licence import InheritedLicences
from adapt.release.model_card import write_card
from adapt.release.regressions import regressions
from adapt.runs.migrate import _migrated_training_summary


@pytest.fixture
def report(finished):
    report = read_json(Path(__file__).with_name("report-9d6d623.json"))
    migrate_training(report, finished)
    return report


def migrate_training(report, finished):
    resolved = load_recipe(finished.output / "recipe.yaml").training
    report["training"] = _migrated_training_summary(report["training"], resolved)


@pytest.fixture
def describe(finished, report):
    return lambda *overrides: RunDescription(load_recipe(finished.output / "recipe.yaml", overrides), report)


@pytest.fixture
def card_of(finished, tmp_path):
    def card_of(run):
        folder = shutil.copytree(finished.output / "model", tmp_path / "model", dirs_exist_ok=True)
        write_card(folder, run, InheritedLicences())
        return (folder / "README.md").read_text()

    return card_of


def change(verdict, difference=0.1):
    return {"difference": difference, "interval": [difference - 0.05, difference + 0.05], "verdict": verdict}


def score(sides, value, *, examples=32, above_chance=True, verdict="better", **more):
    for metrics in sides.values():
        metrics |= {"examples": examples, **more}
    sides["result"] |= {"score": value, "above_chance": above_chance, "change": change(verdict)}


def texts(report):
    return [finding.text for finding in findings(report)]


def test_an_old_report_gets_a_page_and_a_card_that_lead_with_its_bad_news(finished, describe, card_of):
    run = describe()
    page = page_module.render_page(
        run, {"result": finished.output / "tokenizer"}, ["ಕನ್ನಡ"], finished.metrics()
    )
    for top in (page.partition('id="headline"')[0], card_of(run).partition("## Use")[0]):
        assert "Kannada into English, it is at or below chance. That is based on only 8 held-out" in top
        assert "Its replies were not checked for being right" in top
    counts = re.findall(r'<p class="note">on ([\d,]+) ', page)
    assert len(counts) == page.count('class="metric"') > 0
    assert min(int(count.replace(",", "")) for count in counts) >= 30


def test_a_result_that_is_worse_than_its_base_says_so_first(report):
    base, result = report["sets"]["target"].values()
    result |= {"texts": 120, "bits_per_byte_change": change("worse", 0.35 * base["bits_per_byte"])}
    assert findings(report)[0] == (
        "It predicts held-out Kannada text worse than its base. "
        "On 120 texts, it needs 35.0% more bits per byte.",
        True,
    )


def test_well_formed_replies_are_no_claim_that_it_replies(report, describe):
    for name in ("usable", "in_language", "stops"):
        score(report["assistant"]["scores"][name], 0.83)
    assert "nothing here shows that it can answer in Kannada" in " ".join(texts(report))
    assert not re.search("replies in|usable", " ".join(texts(report)))
    assert "83%" not in [headline.after for headline in headlines(describe())]


@pytest.mark.parametrize(("examples", "above_chance"), [(32, True), (32, False), (29, True)])
def test_translating_is_a_headline_and_choosing_among_four_is_not(report, describe, examples, above_chance):
    del report["assistant"], report["tasks"]
    score(report["understanding"]["choose_pivot"], 1.0, examples=64)
    chrf = 30 if above_chance else 11.3
    score(report["understanding"]["write_pivot"], chrf, examples=examples, above_chance=above_chance)
    titles = [headline.title for headline in headlines(describe())]
    assert "Right at choosing the English for Kannada" not in titles
    assert (titles[:1] == ["chrF at translating Kannada into English"]) == (examples >= 30)
    assert [text for text in texts(report) if "100%" in text and not text.startswith("At translating")] == []
    if not above_chance:
        assert texts(report)[0].startswith(
            "At translating Kannada into English, it is at or below chance. "
            "On 32 held-out sentences, it gets a chrF of 11.3"
        )
        assert (
            qualify_gains(report)["understanding"]["write_pivot"]["result"]["change"]["verdict"] != "better"
        )


@pytest.mark.parametrize(
    ("gloss", "verdict", "says"),
    [(20, "better", "beats"), (29, "within noise", "does not clearly beat"), (35, "worse", "does not beat")],
)
def test_a_translation_score_is_told_beside_the_gloss(report, describe, gloss, verdict, says):
    del report["assistant"], report["tasks"]
    sides = report["understanding"]["write_pivot"]
    score(sides, 30, examples=200, metric="chrf++", gloss={"score": gloss, "change": change(verdict)})
    bible = sides["result"] | {"score": 41, "change": change("worse")}
    report["understanding"]["write_pivot/bible.tsv"] = {"result": bible}
    (found,) = (each for each in findings(report) if "Kannada into English" in each.text)
    assert f"It {says} a word-for-word gloss" in found.text and "41.0 on bible.tsv" in found.text
    (box,) = (each for each in headlines(describe()) if each.title.startswith("chrF++"))
    is_warned = "word-for-word gloss" in " ".join(report_warnings(report))
    assert found.is_bad == is_warned == (box.verdict == "worse") == (verdict != "better")

    # Only a loss against the base, on all the pairs, stops an upload.
    assert "into English" not in " ".join(regressions(describe().recipe, report))
    sides["result"]["change"] = change("worse", -5)
    assert "translating Kannada into English: 30 against 35" in regressions(describe().recipe, report)


@pytest.mark.parametrize(("gain", "chat"), [("better", True), ("within noise", False)])
def test_questions_are_told_beside_their_control(report, describe, gain, chat):
    sides = report["tasks"]["kinds"]
    score(sides, 0.8, examples=200, metric="f1", chat=chat, passage_gain=change(gain))
    report["tasks"]["kinds/no_passage"] = {"result": sides["result"] | {"score": 0.79}}
    (finding,) = (each for each in findings(report) if "kinds" in each.text)
    assert "On 200 questions" in finding.text and "With no passage, its F1 is 79%." in finding.text
    (headline,) = (each for each in headlines(describe()) if "kinds" in each.title)
    is_unread = gain != "better"
    assert finding.is_bad == ("with the passage than with none" in finding.text) == is_unread
    assert (headline.remark == "not clearly better than with no passage") == is_unread
    assert any("passage does not clearly help" in each for each in report_warnings(report)) == is_unread
    assert any("not checked for being right" in text for text in texts(report)) != chat


def test_a_gain_over_a_base_whose_prompts_were_cut_is_not_called_better(report):
    del report["assistant"]
    score(report["tasks"]["kinds"], 0.8)
    assert "At the task kinds, it is above chance and above its base." in " ".join(texts(report))
    report["tasks"]["kinds"]["base"]["truncated"] = 20
    assert "and above its base" not in " ".join(texts(report))
    assert (
        qualify_gains(report)["tasks"]["kinds"]["result"]["change"]["verdict"]
        == "a gain, but prompts were cut"
    )


@pytest.mark.parametrize("data", ["parallel", "chat"])
def test_a_stage_that_was_not_delivered_is_not_claimed(finished, report, describe, card_of, data):
    del report["assistant"]
    report["training"] |= {"tokens": 1240, "mix": {"target": 465, data: 775}, "delivered_step": 2}
    migrate_training(report, finished)
    source = "data.chat=[{dataset: team/talks}]" if data == "chat" else "data.parallel=[pairs.tsv]"
    card = card_of(describe("model.instruct=null", f"training.stages.1.data={data}", source))
    told = card.partition("## Recipe")[0]
    assert "310 tokens in 2 steps. It trained the new tokens' embeddings. Further steps ran" in told
    assert not re.search("team/talks|chat model|Conversations|Sentence pairs made", told)
    assert ("| none as pairs |" in told) == (data == "parallel")


def test_the_page_charts_the_delivered_part_of_each_stage(finished, report, describe, monkeypatch):
    report["training"]["stages"] = [
        {"delivered_steps": 2, "delivered_tokens": 310, "delivered_mix": {"target": 310}},
        {"delivered_steps": 2, "delivered_tokens": 310, "delivered_mix": {"target": 155, "replay": 155}},
    ]
    monkeypatch.setattr(page_module, "loss_chart", lambda lines: f"steps {[line['step'] for line in lines]}")
    tokenizers = {"result": finished.output / "tokenizer"}
    page = page_module.render_page(describe(), tokenizers, ["ಕನ್ನಡ"], finished.metrics())
    assert "steps [1, 2, 4, 5]" in page and "620 tokens in 4 steps" in page
    assert "25% of the tokens were replay text" in page


@pytest.mark.parametrize(
    ("config", "entry", "found"),
    [
        ("kan_Knda", "quiz", ["the task quiz: 38.0% against 40.0%"]),
        ("kan_Knda", "quiz/exact", ["the task quiz/exact: 38.0% against 40.0%"]),
        ("kan_Knda", "quiz/no_passage", []),
        ("kan_Knda", "quiz/no_passage/exact", []),
        ("eng_Latn", "quiz", []),
        ("eng_Latn", "quiz/exact", []),
    ],
)
def test_which_losses_on_questions_stop_an_upload(finished, config, entry, found):
    task = "name: quiz, type: question_answering, prompt: '{{ context }}', answer: answers"
    recipe = load_recipe(
        finished.recipe, [f"evaluation.tasks=[{{{task}, data: {{dataset: team/quiz, config: {config}}}}}]"]
    )
    tasks = {
        name: {"result": {"metric": "exact_match" if name.endswith("exact") else "f1", "score": 0.38}}
        for name in ("quiz", "quiz/exact", "quiz/no_passage", "quiz/no_passage/exact")
    }
    tasks[entry]["result"]["change"] = change("worse", -0.02)
    assert regressions(recipe, {"sets": {}, "tasks": tasks}) == found
