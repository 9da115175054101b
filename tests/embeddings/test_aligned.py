"""`aligned` on toy bases, and when `auto` takes it."""

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.nn.functional import normalize

from adapt import tokenizer
from adapt.corpus import Pair
from adapt.embeddings import aligned
from adapt.embeddings.comprehension import TranslationTest
from adapt.embeddings.initialize import prepare_inputs
from adapt.embeddings.interface import Inputs, NewEmbeddings
from adapt.model.loading import load_config
from adapt.runs.folder import RunFolder
from adapt.runs.steps import step_record
from tests.corpus.translations import SENTENCES, tsv
from tests.embeddings.steps import (
    WIDE,
    changed_base_weights,
    initialize,
    project_on,
    scores,
    watch_initializers,
)
from tests.tiny_models import VOCABULARY, tiny_model

# The toy base has few whole words, so these stand in for the meanings of common Kannada ones.
GLOSSES = {"ಮತ್ತು": "and", "ಎಂದು": "to"}


def with_dictionary(project):
    return f"data.dictionary=[{tsv(project.recipe.parent / 'words.tsv', GLOSSES.items())}]"


def with_pairs(project):
    return f"data.parallel=[{tsv(project.recipe.parent / 'pairs.tsv', SENTENCES[:200])}]"


@pytest.mark.parametrize(("family", "tied"), [("llama", True), ("phi", False)])
def test_a_token_starts_nearest_to_its_translation_and_the_head_is_fitted(tmp_path, family, tied):
    project = project_on(tmp_path, family, tied=tied, **WIDE)
    words = with_dictionary(project), "tokenizer.new_tokens=600"
    initialize(project, "subword_mean", *words)
    before, (loss_before, _) = project.weights("initial"), scores(project)

    assert initialize(project, "aligned", *words) == "aligned"
    after, vocabulary = project.weights("initial"), tokenizer.load(project.output / "initial")
    embeddings = normalize(after["model.embed_tokens.weight"])
    for word, gloss in GLOSSES.items():
        (token,), (translation,) = vocabulary.encode([f" {word}", f" {gloss}"])
        assert (embeddings[:VOCABULARY] @ embeddings[token]).argmax() == translation
    assert scores(project)[0] < loss_before
    assert "lm_head.weight" in after and not load_config(project.output / "initial").tie_word_embeddings
    before, after = (
        {name: w for name, w in each.items() if "lm_head" not in name} for each in (before, after)
    )
    assert changed_base_weights(before, after) == []


@pytest.mark.parametrize(("family", "untie"), [("llama", "false"), ("gemma3_text", "true")])
def test_a_head_that_must_stay_tied_is_calibrated(tmp_path, family, untie):
    project = project_on(tmp_path, family, **WIDE)
    initialize(project, "subword_mean", with_dictionary(project))
    before, (loss_before, _) = project.weights("initial"), scores(project)
    initialize(project, "aligned", with_dictionary(project), f"embeddings.untie={untie}")
    assert changed_base_weights(before, project.weights("initial")) == []
    assert scores(project)[0] < loss_before


def test_it_works_under_a_new_tokenizer_whose_ids_differ(tmp_path):
    project = project_on(tmp_path, tied=False)
    initialize(
        project,
        "aligned",
        with_dictionary(project),
        "tokenizer={method: bpe, vocab_size: 1500, pre_tokenizer: script}",
    )
    (token,) = tokenizer.load(project.output / "initial").encode([" ಮತ್ತು"])[0][-1:]
    embedding = project.weights("initial")["model.embed_tokens.weight"][token]
    nearest = (normalize(tiny_model(tied=False).get_input_embeddings().weight) @ embedding).argmax()
    assert tokenizer.load(tmp_path / "base").bytes_of(nearest) == b" and"


def test_a_padded_base_needs_no_replay_text_and_the_record_says_how_little_was_translated(tmp_path, capsys):
    project = project_on(tmp_path, rows=640)
    assert initialize(project, "aligned", with_dictionary(project), "data.replay=[]", "data.replay_share=0")
    assert all(weight.isfinite().all() for weight in project.weights("initial").values())
    (warning,) = step_record(project.output / "initial")["summary"]["warnings"]
    assert "too little to teach" in warning and warning in capsys.readouterr().err


@pytest.mark.parametrize("override", ["embeddings.init=subword_mean", "tokenizer={method: keep}"])
def test_a_dictionary_that_goes_unread_gets_a_warning(project, override):
    initialize(project, "auto", with_dictionary(project), override, "training={tokens: 1k}")
    (warning,) = step_record(project.output / "initial")["summary"]["warnings"]
    assert "dictionary was not used" in warning


def test_words_that_are_alike_outweigh_a_heavier_stray():
    directions = normalize(torch.tensor([[1, 0.1], [1, 0], [1, -0.1], [0, 1]]))
    weights = csr_array(np.array([[0.2, 0.2, 0.2, 0.4], [0, 0, 0, 0.3], [0, 0, 0, 0]]))
    words, support = aligned.choose_words(weights, directions)
    assert words[:2].tolist() in ([0, 3], [1, 3])
    assert support[1:].tolist() == pytest.approx([0.3, 0])


def test_a_base_that_knows_the_language_keeps_the_subword_mean_of_untranslated_tokens(project, monkeypatch):
    initialize(project, "subword_mean", with_dictionary(project))
    means = project.weights("initial")["model.embed_tokens.weight"]
    monkeypatch.setattr(Inputs, "base_knows_language", True)
    monkeypatch.setattr(aligned, "_CONTEXT_SIZE", 0)
    initialize(project, "aligned", with_dictionary(project))
    moved = ~torch.isclose(project.weights("initial")["model.embed_tokens.weight"], means, atol=0.01).all(1)
    assert 0 < moved.sum() < 20


@pytest.mark.parametrize("translations", [with_dictionary, with_pairs])
@pytest.mark.parametrize(
    ("knows", "gain", "kept"), [(False, 0, "aligned"), (True, 0, "subword_mean"), (True, 100, "aligned")]
)
def test_auto_goes_by_understanding_and_not_by_text_loss(
    tmp_path, monkeypatch, translations, knows, gain, kept
):
    def harmful(inputs):
        return NewEmbeddings(30 * inputs.model.get_input_embeddings().weight.detach()[inputs.new_ids])

    project = project_on(tmp_path)
    monkeypatch.setattr(Inputs, "base_knows_language", knows)
    monkeypatch.setattr(TranslationTest, "of", lambda *_: TranslationTest(SENTENCES[:8]))
    monkeypatch.setattr(aligned, "translation_gains", lambda *_: [gain - 50] * 8)
    watch_initializers(monkeypatch, aligned=harmful, distilled=harmful, calibrated=harmful)
    assert initialize(project, "auto", translations(project)) == kept
    assert step_record(project.output / "initial")["summary"]["warnings"] == []


def test_withheld_words_are_not_read_for_the_test(project, tiny_base, monkeypatch):
    initialize(project, "subword_mean", with_dictionary(project), "tokenizer.new_tokens=600")
    inputs = prepare_inputs(tiny_base, RunFolder(project.output), seed=0)
    monkeypatch.setattr(aligned, "_CONTEXT_SIZE", 0)
    pairs = [Pair(gloss, word) for word, gloss in GLOSSES.items()]
    known, withheld = (
        aligned.translation_gains(inputs, TranslationTest(pairs, withheld_words=frozenset(words)))
        for words in ((), GLOSSES)
    )
    # Without their entries both words get the same embedding, so neither says anything of its translation.
    assert withheld == pytest.approx([0, 0], abs=1e-4)
    assert min(map(abs, known)) > 1e-3


def test_auto_takes_it_where_translations_cover_the_text(project):
    path = project.recipe.parent / "kannada.txt"
    path.write_text(path.read_text("utf-8").replace(" ", f" {' '.join(GLOSSES)} "), "utf-8")
    assert initialize(project, "auto", with_dictionary(project)) == "aligned"


def test_auto_does_not_give_up_a_better_start_for_two_translated_words(project, monkeypatch, capsys):
    monkeypatch.setattr(aligned, "with_fitted_head", lambda _, start, __: start)
    assert initialize(project, "auto", with_dictionary(project)) == "calibrated"
    assert "the translations are too few" in capsys.readouterr().err


@pytest.mark.parametrize("override", ["embeddings.init=aligned", "training.stages.0.data=parallel"])
def test_what_needs_translations_says_so_at_once(project, capsys, override):
    assert project.run(override) == 2
    assert "`data.parallel`" in capsys.readouterr().err
    assert not project.output.exists()
