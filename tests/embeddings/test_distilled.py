"""`distilled` on toy bases, and when `auto` takes it."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from adapt.embeddings import distilled, head_fit
from adapt.embeddings.initialize import prepare_inputs
from adapt.embeddings.interface import Inputs
from adapt.model.loading import is_tied
from adapt.runs.folder import RunFolder
from tests.embeddings.steps import changed_base_weights, initialize, project_on, scores, watch_initializers
from tests.tiny_models import VOCABULARY


def inputs_of(project):
    return prepare_inputs(project.recipe.parent / "base", RunFolder(project.output), seed=0)


def initial(project):
    return AutoModelForCausalLM.from_pretrained(project.output / "initial")


@torch.no_grad()
def agreement(project):
    """On held-out text: the cosine between the first layer's states after a token, and after its pieces."""
    inputs, model = inputs_of(project), initial(project)
    ids = inputs.tokenizer.encode(inputs.held_out)[0][:20]
    ends = torch.tensor([len(inputs.pieces[token]) for token in ids]).cumsum(0) - 1
    ours, theirs = (
        model(torch.tensor([tokens]), output_hidden_states=True).hidden_states[1][0]
        for tokens in (ids, [piece for token in ids for piece in inputs.pieces[token]])
    )
    return torch.cosine_similarity(ours, theirs[ends]).mean()


@pytest.mark.parametrize(("family", "tied"), [("llama", True), ("phi", False)])
def test_new_tokens_are_read_as_their_pieces_and_only_the_head_changes_for_old_ones(tmp_path, family, tied):
    project = project_on(tmp_path, family, tied=tied)
    initialize(project, "subword_mean")
    before, agreed, (_, replay) = project.weights("initial"), agreement(project), scores(project)
    before.setdefault("lm_head.weight", before["model.embed_tokens.weight"])

    initialize(project, "distilled")
    assert not is_tied(initial(project))
    assert {name.split(".")[0] for name in changed_base_weights(before, project.weights("initial"))} == {
        "lm_head"
    }
    assert agreement(project) > agreed + 0.05
    assert scores(project)[1] < replay


@pytest.mark.parametrize(("family", "untie"), [("llama", "false"), ("gemma3_text", "true")])
def test_embeddings_stay_tied_on_request_and_where_a_runtime_would_ignore_the_head(tmp_path, family, untie):
    project = project_on(tmp_path, family, tied=True)
    initialize(project, "subword_mean")
    before, (target, _) = project.weights("initial"), scores(project)
    initialize(project, "distilled", f"embeddings.untie={untie}")
    assert is_tied(initial(project))
    assert changed_base_weights(before, project.weights("initial")) == []
    assert scores(project)[0] < target


def test_the_head_starts_by_sharing_out_each_first_pieces_probability_and_steps_improve_on_that(
    tmp_path, monkeypatch
):
    fitted, unfitted = project_on(tmp_path / "fitted"), project_on(tmp_path / "unfitted")
    initialize(fitted, "distilled")
    monkeypatch.setattr(head_fit, "_EPOCHS", 0)
    initialize(unfitted, "distilled")
    assert scores(fitted)[0] < 0.95 * scores(unfitted)[0]

    inputs = inputs_of(fitted)
    teacher = head_fit.FirstPieceTeacher(inputs)
    shares = torch.zeros(teacher.old).index_add_(0, teacher.first[:-1], teacher.log_shares.exp())
    torch.testing.assert_close(shares, torch.ones_like(shares))
    states = teacher.read(inputs.target_batches(1))
    for wanted in (teacher.in_target(states), teacher.in_replay(states)):
        torch.testing.assert_close(wanted.sum(1), torch.ones(len(wanted)))


def test_an_untied_model_trains_takes_a_tied_siblings_difference_and_loads_plainly(tmp_path):
    project, sibling = project_on(tmp_path, tied=True), project_on(tmp_path / "sibling", tied=True)
    folder = sibling.recipe.parent / "base"
    tuned = AutoModelForCausalLM.from_pretrained(folder)
    tuned.get_input_embeddings().weight.data += 0.5
    tuned.save_pretrained(folder)

    stages = "training.stages=[{train: new_rows, tokens: 160}]"
    assert (
        project.run("embeddings.init=distilled", stages, f"model.instruct={folder}", "--until", "training")
        == 0
    )
    assert not is_tied(AutoModelForCausalLM.from_pretrained(project.output / "model"))
    assert len({path.stat().st_mode for path in project.output.glob("assistant/[!.]*")}) == 1
    before, after = project.weights("initial"), project.weights()
    for name in ("lm_head.weight", "model.embed_tokens.weight"):
        moved = (after[name] - before[name])[:VOCABULARY]
        torch.testing.assert_close(moved, torch.full_like(moved, 0.5), atol=0.01, rtol=0)


def test_snippets_show_more_of_the_new_tokens_than_random_text_does(tmp_path):
    project = project_on(tmp_path)
    initialize(project, "subword_mean")
    inputs = inputs_of(project)
    chosen, stretches = distilled.choose_snippets(inputs, 30), inputs.target_stretches(11, 10**6)
    assert len(chosen.unique(dim=0)) == 30
    assert len(chosen.unique()) > 1.15 * len(set(stretches[:30].flat))
    assert len(distilled.choose_snippets(inputs, 10**5)) == len(stretches)


@pytest.mark.parametrize("knows", [True, False])
def test_auto_tries_it_only_for_a_base_that_knows_the_language(tmp_path, monkeypatch, knows):
    monkeypatch.setattr(Inputs, "base_knows_language", knows)
    tried = watch_initializers(monkeypatch)
    initialize(project_on(tmp_path, "gpt2"), "auto")
    assert ("distilled" in tried) == knows


def test_it_is_refused_under_a_new_tokenizer(tmp_path, capsys):
    new = "tokenizer={method: bpe, vocab_size: 1500}"
    assert project_on(tmp_path).run("embeddings.init=distilled", new, "--until", "embeddings") != 0
    assert "needs a tokenizer that extends the base's" in capsys.readouterr().err
