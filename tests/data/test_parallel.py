"""Sentence pairs as training sequences."""

import itertools
from dataclasses import replace

import pytest
import torch

from adapt.corpus import Corpus
from adapt.data.parallel import PairsAndText
from adapt.model.packed import IGNORE
from adapt.recipe import load_recipe
from adapt.runs.folder import RunFolder
from tests.corpus.translations import SENTENCES, tsv
from tests.projects import Project

LENGTH = 128


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_base):
    """With the default stages, and no word in the recipe on how to use the pairs."""
    project = Project.create(tmp_path_factory.mktemp("parallel"), tiny_base)
    pairs = tsv(project.recipe.parent / "pairs.tsv", SENTENCES[:60])
    overrides = f"data.parallel=[{pairs}]", "training={tokens: 2048, precision: fp32}"
    assert project.run(*overrides, "--until", "training") == 0
    return project


@pytest.fixture(scope="module")
def source(trained):
    folder = RunFolder(trained.output)
    return PairsAndText.open(load_recipe(folder.recipe), folder, LENGTH)


def whole_documents(source, sequences):
    for number in sequences:
        batch = source.batch(range(number, number + 1))
        starts = (batch.position_ids[0] == 0).nonzero().flatten().tolist()
        assert batch.input_ids[0, starts].eq(source.tokenizer.start_id).all()
        for first, end in itertools.pairwise(starts):
            *text, last = batch.targets[0, first:end].tolist()
            assert (text, last) == (batch.input_ids[0, first + 1 : end].tolist(), source.tokenizer.end_id)
            yield tuple(source.tokenizer.decode([text])[0].split("\n"))


def test_the_default_stage_trains_on_pairs_and_text(trained):
    recipe = load_recipe(trained.output / "recipe.yaml")
    assert [stage.data for stage in recipe.training.stages] == ["parallel"]
    assert all("softness" in step for step in trained.metrics())


def test_pairs_come_in_both_directions_and_none_is_held_out(trained, source):
    corpus = Corpus(trained.output / "corpus")
    pairs, seen = list(corpus.train_pairs()), set(whole_documents(source, range(3, 1200, 4)))
    assert corpus.held_out_pairs()
    assert list(source.pairs) == pairs
    assert seen == {*pairs, *(pair[::-1] for pair in pairs)}
    one_epoch = range(3, source.epoch_tokens // LENGTH, 4)
    assert len(set(whole_documents(source, one_epoch))) > 0.7 * len(pairs)


def test_a_batch_is_the_same_however_the_ranks_share_it(source):
    def rows(*parts):
        batches = map(source.batch, parts)
        return sorted(row for batch in batches for row in torch.cat(batch[:3], dim=1).tolist())

    assert rows(range(5, 17)) == rows(range(5, 7), range(7, 8), range(8, 17))
    assert source.batch(range(7, 7)).targets.eq(IGNORE).all()


def test_the_mix_counts_what_the_batches_hold(source):
    mix, batch = source.tokens_before(16), source.batch(range(16))
    assert mix["parallel"] == 4 * LENGTH
    assert batch.is_replay.sum() == 4 + mix["replay.0"] / (LENGTH - 1)


def test_pairs_that_do_not_fit_a_sequence_get_a_warning(source):
    short = replace(source, text=replace(source.text, sequence_length=16))
    assert (source.warnings, len(short.warnings)) == ([], 1)
    assert short.batch(range(4)).targets.shape == (4, 16)
