from dataclasses import replace

from adapt.embeddings.initialize import prepare_inputs
from adapt.runs.folder import RunFolder
from tests.embeddings.steps import initialize, project_on


def test_a_held_out_token_that_was_never_counted_does_not_rule_the_bigrams_out(finished, tiny_base):
    inputs = prepare_inputs(tiny_base, RunFolder(finished.output), seed=0)
    with_unseen = replace(inputs)
    vars(with_unseen)["held_out"] = [*inputs.held_out, "語"]
    assert 0 < with_unseen.bigram_loss - inputs.bigram_loss < 100


def test_held_out_text_is_scored_within_the_context_of_the_base(tmp_path):
    assert initialize(project_on(tmp_path, "gpt2", n_positions=32), "auto") == "calibrated"
