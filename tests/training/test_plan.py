from dataclasses import replace

import pytest

from adapt import AdaptError
from adapt.recipe import Stage, Training
from adapt.registry import INITIALIZERS
from adapt.runs.resume import BegunTraining, TrainingRecord
from adapt.training.defaults import PlanInputs, apply_overrides, default_stages, fill_stages, size_batches
from adapt.training.plan import Plan

GIVEN = PlanInputs(epoch_tokens=40_000_000, context_length=8192, hidden_size=2048, has_new_tokens=True)


def list_stages(settings, given):
    stages = settings.stages or default_stages(settings, given)
    return apply_overrides(settings.model_copy(update={"stages": tuple(stages)}), given)


def resolve(settings, given):
    return fill_stages(size_batches(list_stages(settings, given), given), given, {})


@pytest.mark.parametrize(("tokens", "batch", "length"), [(50_000, 512, 64), (10**9, 131_072, 2048)])
def test_the_batch_grows_with_the_budget(tokens, batch, length):
    resolved = resolve(Training(tokens=tokens), GIVEN)
    assert (resolved.batch_tokens, resolved.sequence_length) == (batch, length)
    assert sum(stage.tokens for stage in resolved.stages) == tokens
    assert resolve(resolved, GIVEN) == resolved


def test_a_small_budget_trains_everything_at_once_and_faster():
    (small,), (first, large) = (resolve(Training(tokens=tokens), GIVEN).stages for tokens in (10**5, 10**8))
    assert [stage.train for stage in (small, first, large)] == ["all", "new_rows", "all"]
    assert (small.lr, small.embedding_lr, large.lr) == (1.1e-4, 1.1e-3, 1.1e-5)


def test_an_initialiser_caps_the_learning_rates_unless_the_user_sets_one():
    distilled = INITIALIZERS["distilled"]
    capped = replace(GIVEN, max_lr=distilled.max_lr, max_embedding_lr=distilled.max_embedding_lr)
    stages = [Stage(train="new_rows"), Stage(train="new_rows", lr=1e-3)]
    new, chosen = resolve(Training(stages=stages), capped).stages
    (default,) = resolve(Training(tokens=10**5), capped).stages
    assert (new.lr, default.embedding_lr, chosen.lr) == (5e-4, 5e-4, 1e-3)
    assert resolve(Training(tokens=10**5), replace(capped, hidden_size=576)).stages[0].lr == 5e-5


def test_epochs_count_passes_over_the_target_text():
    assert resolve(Training(stages=[Stage(train="all", epochs=1.5)]), GIVEN).stages[0].tokens == 60_000_000


@pytest.mark.parametrize(("pair", "batch", "length"), [(100, 512, 256), (300, 1024, 1024), (400, 1024, 1024)])
def test_the_default_length_holds_a_sentence_pair(pair, batch, length):
    given = replace(GIVEN, pair_epoch_tokens=10_000, pair_tokens=pair)
    resolved = resolve(Training(tokens=50_000), given)
    assert (resolved.batch_tokens, resolved.sequence_length) == (batch, length)
    assert resolve(Training(tokens=50_000, batch_tokens=256), given).batch_tokens == 256
    assert resolve(Training(tokens=50_000, sequence_length=64), given).sequence_length == 64


def test_a_batch_that_the_user_chose_is_kept():
    resolved = resolve(Training(batch_tokens=1000), GIVEN)
    assert (resolved.batch_tokens, resolved.sequence_length) == (1000, 50)


def test_the_models_context_bounds_the_length():
    assert resolve(Training(), replace(GIVEN, context_length=512)).sequence_length == 512
    with pytest.raises(AdaptError, match="reads at most 512 tokens"):
        resolve(Training(sequence_length=1024), replace(GIVEN, context_length=512))


def test_with_no_new_token_there_are_no_new_embeddings_to_train():
    kept = replace(GIVEN, has_new_tokens=False)
    assert [stage.train for stage in resolve(Training(), kept).stages] == ["all"]
    with pytest.raises(AdaptError, match="adds no token"):
        resolve(Training(stages=[Stage(train="new_rows")]), kept)


def test_each_stage_warms_up_and_decays():
    stages = [Stage(train="all", tokens=1024 * 100)] * 2
    second = Plan.of(resolve(Training(batch_tokens=1024, stages=stages), GIVEN)).stages[1]
    multipliers = [second.lr_multiplier(step) for step in second.steps]
    assert multipliers[:5] == pytest.approx([0.2, 0.4, 0.6, 0.8, 1])
    assert multipliers[5:] == sorted(multipliers[5:], reverse=True)
    assert multipliers[-1] == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize(
    ("tokens", "stages"),
    [
        (100_000, [("all", "parallel", 100_000)]),
        (4_000_000, [("all", "text", 2_000_000), ("all", "parallel", 2_000_000)]),
        (
            10**8,
            [("new_rows", "text", 19_600_000), ("all", "text", 78_400_000), ("all", "parallel", 2_000_000)],
        ),
    ],
)
def test_pairs_come_last_and_pass_about_twice_in_each_direction_at_most(tokens, stages):
    resolved = resolve(Training(tokens=tokens), replace(GIVEN, pair_epoch_tokens=500_000))
    assert [(stage.train, stage.data, stage.tokens) for stage in resolved.stages] == stages
    assert resolved.sequence_length >= 256


def test_a_stage_on_pairs_has_rates_of_its_own_unless_the_base_knows_the_language():
    given = replace(GIVEN, pair_epoch_tokens=500_000, hidden_size=576, max_lr=5e-5)
    listed = Training(stages=[Stage(train="all", data="parallel", tokens=10**6)])
    for settings in (Training(tokens=10**6), Training(tokens=10**9), listed):
        pairs = resolve(settings, given).stages[-1]
        assert (pairs.lr, pairs.embedding_lr) == (2e-4, 5e-4)
    assert resolve(listed, replace(given, hidden_size=2304, max_lr=1)).stages[0].lr == 5e-5
    assert resolve(listed, replace(given, knows_language=True)).stages[0].lr == 5e-5
    assert resolve(Training(tokens=300_000), given).batch_tokens == 2048


def test_a_last_stage_on_pairs_trains_what_the_user_chose():
    given = replace(GIVEN, pair_epoch_tokens=500_000)
    for tokens, number in (4_000_000, 0), (8_000_000, 1):
        chosen = Training(tokens=tokens, stage_overrides={number: {"train": "lora", "rank": 64}})
        *_, text, pairs = resolve(chosen, given).stages
        assert [(stage.train, stage.rank) for stage in (text, pairs)] == [("lora", 64)] * 2


def test_a_last_stage_on_pairs_follows_a_lowered_rate_and_takes_overrides_of_its_own():
    given = replace(GIVEN, pair_epoch_tokens=500_000)
    slow = Training(tokens=4_000_000, stage_overrides={0: {"lr": 4e-6}})
    assert [stage.lr for stage in resolve(slow, given).stages] == [4e-6, 4e-6]
    mixed = Training(
        tokens=4_000_000, stage_overrides={0: {"train": "lora", "rank": 64}, 1: {"train": "all"}}
    )
    assert [(stage.train, stage.rank) for stage in resolve(mixed, given).stages] == [
        ("lora", 64),
        ("all", None),
    ]


def test_a_stage_on_pairs_follows_an_override_that_came_after_training_began():
    given, asked = replace(GIVEN, pair_epoch_tokens=500_000), Training(tokens=10**7)
    planned = resolve(asked, given)
    begun = BegunTraining(None, TrainingRecord("id", {}, "", asked, planned), steps_done=1)
    now = Training(tokens=10**7, stage_overrides={1: {"train": "lora"}})
    continued = apply_overrides(begun.continued_settings(now, default_stages(now, given)), given)
    assert [stage.train for stage in continued.stages] == ["new_rows", "lora", "lora"]


def test_the_chat_stage_stays_in_4_bits_unless_it_trains_all_weights():
    given, quantized = replace(GIVEN, has_chat=True), {"train": "lora", "quantize": "4bit"}
    overridden = list_stages(Training(tokens=10**5, stage_overrides={0: quantized}), given)
    whole = list_stages(Training(stages=[quantized], stage_overrides={1: {"train": "all"}}), given)
    assert [stage.quantize for stage in overridden.stages] == ["4bit", "4bit"]
    assert [stage.quantize for stage in whole.stages] == ["4bit", None]
