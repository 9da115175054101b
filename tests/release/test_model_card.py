"""The model card, and the licence files beside it, as a run and `adapt push` write them."""

import json
import re
import shutil

import pytest
import yaml
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from adapt.recipe import Data, load_recipe
from adapt.release.description import RunDescription
from adapt.release.licence import InheritedLicences
from adapt.release.model_card import write_card
from tests.projects import Project, adapt

LLAMA_LICENCE = "LLAMA 3.2 COMMUNITY LICENSE AGREEMENT\nA stand-in for the agreement's text.\n"
ALONE = "training.stages=[]"


def blocks(card, language):
    return [token.content for token in MarkdownIt().parse(card.read_text()) if token.info == language]


def declaring(licence):
    return f"---\nlicense: {licence}\n---\n"


def base_with(tiny_base, folder, files):
    shutil.copytree(tiny_base, folder)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def card_with(copied):
    """Writes the finished run's card again, as if its recipe had had these overrides."""

    def card_with(*overrides):
        recipe = load_recipe(copied.output / "recipe.yaml", overrides)
        write_card(copied.output / "model", RunDescription(recipe, copied.report()), InheritedLicences())
        return copied.output / "model" / "README.md"

    return card_with


@pytest.fixture(scope="module")
def instructed(finished, tiny_base, tmp_path_factory):
    """The finished run, with a permissive base and a sibling under Llama's licence."""
    folder = tmp_path_factory.mktemp("instructed")
    base = base_with(tiny_base, folder / "plain", {"README.md": declaring("mit"), "LICENSE": "MIT's text."})
    files = {
        "README.md": declaring("llama3.2"),
        "LICENSE": LLAMA_LICENCE,
        "chat_template.jinja": "{% for turn in messages %}Asked: {{ turn.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}Answer:{% endif %}",
    }
    sibling = base_with(tiny_base, folder / "tuned", files)
    project = Project(finished.recipe, shutil.copytree(finished.output, folder / "run"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        (folder / "prompts.txt").write_text("\ufeffಮಳೆ ಬಂತೇ?\r\n\r\n<b>Is it private?\r\n")
        models = f"model={{base: {base}, instruct: {sibling}}}"
        questions = f"evaluation.prompts={folder / 'prompts.txt'}", "evaluation.replies=2"
        assert project.run(f"output={project.output}", models, *questions) == 0
    return project


def test_a_model_s_card_tells_the_run_and_its_snippet_runs(finished, monkeypatch, capsys):
    card = ModelCard.load(finished.output / "model" / "README.md")
    assert (card.data.language, card.data.pipeline_tag) == (["kan", "kn"], "text-generation")
    sections = ["Use", "Results", "Data", "Method", "Limits", "Licence", "Recipe"]
    assert re.findall("^## (.+)", card.text, re.MULTILINE) == sections
    assert f"| {finished.report()['sets']['target']['result']['bits_per_byte']:.3f} " in card.text
    assert "| kannada.txt | target | Kannada | 39 |" in card.text

    monkeypatch.chdir(finished.output / "model")
    (snippet,) = blocks(finished.output / "model" / "README.md", "python")
    exec(snippet, names := {})
    assert capsys.readouterr().out.startswith("ಕನ್ನಡ")
    ids, start = names["inputs"]["input_ids"][0].tolist(), names["tokenizer"].bos_token_id
    assert ids[0] == start != ids[1]
    assert "Begin plain text with" not in card.text  # The tokenizer adds the token.


def test_a_chat_model_s_snippet_runs_through_its_template(instructed, monkeypatch, capsys):
    monkeypatch.chdir(instructed.output / "model")
    (snippet,) = blocks(instructed.output / "model" / "README.md", "python")
    exec(snippet, names := {})
    decode = names["tokenizer"].decode
    assert decode(names["inputs"]["input_ids"][0], skip_special_tokens=True) == "Asked: ಕನ್ನಡ\nAnswer:"
    assert len(names["reply"]) > 0 and "Asked" not in capsys.readouterr().out


def test_an_assistant_is_set_beside_its_source_and_only_the_page_shows_its_replies(instructed):
    assistant = instructed.report()["assistant"]
    assert [entry["own"] for entry in assistant["replies"]] == [True, True, False]
    assert [side["examples"] for side in assistant["scores"]["usable"].values()] == [2, 2]
    page = (instructed.output / "report.html").read_text()
    replies = page.partition('id="replies"')[2].partition("</section>")[0]
    assert replies.count("<h3>source") == replies.count("<h3>result") == 2
    assert ">ಮಳೆ ಬಂತೇ?<" in replies and "&lt;b&gt;Is it private?" in replies
    card = (instructed.output / "model" / "README.md").read_text()
    assert "it cannot yet answer in Kannada" in card.partition("## Use")[0]
    assert "private" not in card and "`data.chat`" not in card


def test_the_card_s_recipe_is_the_run_s_without_its_folders(finished, tmp_path):
    (text,) = blocks(finished.output / "model" / "README.md", "yaml")
    (tmp_path / "recipe.yaml").write_text(text)
    published, ran = load_recipe(tmp_path / "recipe.yaml"), load_recipe(finished.output / "recipe.yaml")
    assert (published.tokenizer, published.training) == (ran.tokenizer, ran.training)
    assert published.data.target[0].path == tmp_path / "kannada.txt"


def test_a_new_tokenizer_owes_its_base_nothing(project, tiny_base, tmp_path, monkeypatch, capsys):
    base = base_with(tiny_base, tmp_path / "llama", {"LICENSE.txt": LLAMA_LICENCE})
    overrides = (f"model.base={base}", "tokenizer={method: bpe, vocab_size: 400}", "hub.license=MIT")
    assert project.run(ALONE, *overrides) == 0
    folder = project.output / "tokenizer"
    card = ModelCard.load(folder / "README.md")
    assert (card.data.license, card.data.pipeline_tag) == ("mit", None)
    assert "Llama" not in card.text and not (folder / "LICENSE.txt").exists()

    monkeypatch.chdir(folder)
    capsys.readouterr()
    exec(*blocks(folder / "README.md", "python"), {})
    assert capsys.readouterr().out.endswith("] ಕನ್ನಡ\n")


def test_users_text_stays_text(project, tmp_path):
    name = "<img src=x>|*a*[b](c)"
    source = shutil.copy(tmp_path / "kannada.txt", tmp_path / f"{name}.txt")
    overrides = (f"name='{name}'", f"data.target='{source}'", "data.foreign_words=['```', '<i>']")
    assert project.run(ALONE, *overrides) == 0
    card = ModelCard.load(project.output / "tokenizer" / "README.md")
    html = MarkdownIt().enable("table").render(card.text)
    assert "<h1>&lt;img src=x&gt;|*a*[b](c)</h1>" in html
    assert ">&lt;img src=x&gt;|*a*[b](c).txt</td>" in html
    assert not re.search("<(img|i|a|em)\\b", html)
    published = yaml.safe_load(*blocks(project.output / "tokenizer" / "README.md", "yaml"))
    assert published["data"]["foreign_words"] == ["```", "<i>"]


def test_a_llama_derivative_keeps_its_licence_and_conflicts_are_flagged(project, tiny_base, tmp_path, capsys):
    files = {
        "README.md": "---\nlicense: llama3.2\n---\n",
        "LICENSE.txt": LLAMA_LICENCE,
        "USE_POLICY.md": "Be kind.",
    }
    assert project.run(ALONE, f"model.base={base_with(tiny_base, tmp_path / 'base', files)}") == 0
    capsys.readouterr()

    assert adapt("push", project.output, "--dry-run", "hub.repo=me/river-1b", "hub.license=mit") == 0
    listing, errors = capsys.readouterr()
    assert 'begin with "Llama"' in errors and "Llama-river-1b" in errors and "and not mit" in errors
    assert all(name in listing for name in ("LICENSE.txt", "USE_POLICY.md", "NOTICE"))
    folder = project.output / "tokenizer"
    card = ModelCard.load(folder / "README.md")
    assert card.data.license == "llama3.2" and "Built with Llama" in card.text
    assert (folder / "LICENSE.txt").read_text() == LLAMA_LICENCE
    assert (folder / "NOTICE").read_text() == (
        "Llama 3.2 is licensed under the Llama 3.2 Community License, Copyright © Meta Platforms, Inc. "
        "All Rights Reserved.\n"
    )

    assert adapt("push", project.output, "--dry-run", "hub.repo=me/Llama-river-1b") == 0
    assert "warning" not in capsys.readouterr().err


def test_the_instruct_model_s_licence_reaches_the_card_and_the_export(instructed, tmp_path, capsys):
    card = ModelCard.load(instructed.output / "model" / "README.md")
    assert card.data.license == "llama3.2"
    assert "adapted from plain and tuned. **Built with Llama.**" in card.text
    assert "plain, which is licensed under mit" in card.text
    assert "tuned, which is licensed under llama3.2" in card.text

    assert adapt("export", instructed.output, "--to", tmp_path / "early", "--checkpoint", "3") == 0
    for folder in (instructed.output / "model", tmp_path / "early"):
        assert (folder / "LICENSE").read_text() == "MIT's text."
        assert (folder / "LICENSE-instruct").read_text() == LLAMA_LICENCE
        assert "Llama 3.2 Community License" in (folder / "NOTICE").read_text()

    run = shutil.copytree(instructed.output, tmp_path / "run")
    assert adapt("push", run, "--dry-run", "hub.repo=me/river", "hub.license=mit") == 0
    errors = capsys.readouterr().err
    assert "The instruct model's licence, llama3.2, also binds" in errors and 'begin with "Llama"' in errors


def test_a_run_can_be_pushed_without_its_instruct_model(instructed, tmp_path, capsys):
    run = shutil.copytree(instructed.output, tmp_path / "run")
    (run / "recipe.yaml").write_text((run / "recipe.yaml").read_text().replace("/tuned\n", "/gone\n"))
    assert adapt("push", run, "--dry-run", "hub.repo=me/river") == 0
    assert "licence files may be missing" in capsys.readouterr().err
    assert "gone, whose terms apply to it" in (run / "model" / "README.md").read_text()


@pytest.mark.parametrize(
    ("base", "instruct", "named"),
    [
        ("a/base", "a/tuned", ["a/base", "a/tuned"]),
        ("/base", "a/tuned", "a/tuned"),
        ("a/base", "null", "a/base"),
        ("/base", "null", None),
    ],
)
def test_the_metadata_names_each_base_that_is_on_the_hub(card_with, base, instruct, named):
    card = card_with(f"model={{base: {base}, instruct: {instruct}}}")
    assert ModelCard.load(card).data.base_model == named


def test_an_edited_card_is_kept(copied, capsys):
    card = copied.output / "model" / "README.md"
    assert adapt("push", copied.output, "--dry-run", "hub.repo=me/first") == 0
    assert "me/first" in card.read_text()
    card.write_text(edited := card.read_text() + "With thanks to our speakers.\n")
    assert adapt("push", copied.output, "--dry-run", "hub.repo=me/second") == 0
    assert card.read_text() == edited and "has been edited" in capsys.readouterr().err


def test_the_corpus_s_warnings_may_quote_the_text_and_stay_out_of_the_card(copied):
    report = copied.report()
    report["corpus"]["warnings"] = ["A bad row says something private."]
    report["warnings"] = [*report["corpus"]["warnings"], "It needs more training."]
    run = RunDescription(load_recipe(copied.output / "recipe.yaml"), report)
    write_card(copied.output / "model", run, InheritedLicences())
    text = (copied.output / "model" / "README.md").read_text()
    assert "It needs more training." in text and "something private" not in text


def test_only_two_letter_tags_join_the_language_codes(card_with):
    card = card_with("language=[prs, kan, gbm]")
    assert ModelCard.load(card).data.language == ["prs", "kan", "gbm", "kn"]


def test_the_recipe_keeps_a_replay_share_that_translations_would_change(card_with):
    card = card_with("data.dictionary=[words.tsv]", "data.replay_share=0.1")
    assert Data(**yaml.safe_load(*blocks(card, "yaml"))["data"]).replay_share == 0.1


def test_only_paths_lose_their_folders(card_with):
    task = {
        "name": "roads",
        "type": "classification",
        "prompt": "/no_think {{ a }} / {{ b }}",
        "answer": "label",
        "choices": {"path": "/a/b", "road": "/c/d"},
    }
    card = card_with(
        "model={base: /home/me/base, instruct: owner/name}",
        "data.eval={news: {dataset: /home/me/news}}",
        "data.stop_words=[/r/]",
        "data.parallel=[{source: /home/me/a.en, target: /home/me/a.kn, license: CC0}, {dataset: team/pairs}]",
        f"evaluation.tasks={json.dumps(task | {'data': {'path': '/home/me/rows.csv'}})}",
    )
    assert "/home/me" not in card.read_text()
    assert "- a.en and a.kn: CC0" in card.read_text() and ModelCard.load(card).data.datasets == ["team/pairs"]
    published = yaml.safe_load(*blocks(card, "yaml"))
    assert published["model"] == {"base": "base", "instruct": "owner/name"}
    assert published["data"]["eval"] == {"news": {"dataset": "news"}}
    assert published["data"]["stop_words"] == ["/r/"]
    assert published["evaluation"]["tasks"] == [task | {"data": {"path": "rows.csv"}}]
