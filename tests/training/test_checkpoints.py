"""Which checkpoint a stage builds on, and which one a run delivers."""

import json
import shutil
import signal
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from adapt.corpus import Corpus
from adapt.data.chat import held_out_conversations
from adapt.data.chat_template import ChatTemplate
from adapt.files import folder_digests, read_json, write_json
from adapt.runs import checkpoints
from adapt.runs.checkpoints import Checkpoint
from adapt.training.loop import StageTrainer
from adapt.training.stages import trained_parameters
from tests.corpus.translations import SENTENCES, tsv
from tests.hub_stand_in import Hub
from tests.projects import Project, adapt, finish, launcher, same_weights, start
from tests.release.test_adapter import assert_adapter_gives_the_model

# The first stage is scored at steps 1 and 11, and the second at steps 15 and 25.
STAGES = "training.stages=[{train: lora, rank: 2, tokens: 1760}, {train: lora, rank: 2, tokens: 2240}]"
UNTIL = ("--until", "training")


@contextmanager
def mishaps(spoil=(), stop=None):
    """Spoil the weights in those steps, so that the stage's later scores are worse, and stop in another."""
    take_step = StageTrainer.train_step

    def step(trainer, step):
        if step + 1 in spoil:
            for rows in trained_parameters(trainer.packed.embeddings).values():
                rows.data.mul_(40)
        if step + 1 == stop:
            signal.raise_signal(signal.SIGTERM)
        return take_step(trainer, step)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        patch.setattr(StageTrainer, "train_step", step)
        yield


def summary(project):
    return read_json(project.output / "model" / ".step.json")["summary"]


def exported(project, checkpoint):
    folder = project.output.with_name(f"exported-{checkpoint}")
    assert adapt("export", project.output, "--to", folder, "--checkpoint", checkpoint) == 0
    return project.weights(folder)


@pytest.fixture(scope="module")
def overfitted(tmp_path_factory, tiny_base):
    """An unbroken run whose first stage ends worse than it was at step 1."""
    project = Project.create(tmp_path_factory.mktemp("overfitted"), tiny_base)
    with mishaps(spoil=[5]):
        assert project.run(STAGES, *UNTIL) == 0
    return project


def test_a_stage_builds_on_the_best_checkpoint_before_it(overfitted, project):
    assert overfitted.checkpoints() == [1, 11, 24, 25]
    first, second = summary(overfitted)["stages"]
    assert (first["steps"], first["delivered_steps"], first["delivered_tokens"]) == (11, 1, 5 * 31)
    assert (second["steps"], second["delivered_steps"], second["delivered_tokens"]) == (14, 14, 70 * 31)
    assert "step 1 of 11, so the next stage builds on" in summary(overfitted)["warnings"][0]

    # What happened after the best checkpoint leaves no trace in the result.
    with mishaps(spoil=[3, 8]):
        assert project.run(STAGES, *UNTIL) == 0
    assert project.losses()[:11] != overfitted.losses()[:11]
    assert project.losses()[11:] == overfitted.losses()[11:]
    assert same_weights(project.weights(), overfitted.weights())


def test_exports_build_on_the_best_checkpoint_too(overfitted):
    assert same_weights(exported(overfitted, "best"), overfitted.weights())
    assert not same_weights(exported(overfitted, 11), exported(overfitted, 1))
    assert_adapter_gives_the_model(overfitted)


def test_a_run_resumes_from_its_backup_within_and_between_stages(
    overfitted, tmp_path, tiny_base, monkeypatch
):
    backed_up = (STAGES, "hub.repo=me/tiny", "hub.checkpoints=true", *UNTIL)
    with Hub() as hub:
        hub.stand_in(monkeypatch, tmp_path / "home")
        for stop in (7, 11, 13, None):
            project = Project.create(tmp_path / f"machine-{stop}", tiny_base)
            with mishaps(spoil=[5], stop=stop):
                assert project.run(*backed_up) == (143 if stop else 0)
    assert project.losses() == overfitted.losses()
    assert same_weights(project.weights(), overfitted.weights())


@pytest.mark.slow
def test_two_ranks_build_on_the_same_checkpoint(overfitted, project):
    with mishaps(spoil=[5], stop=7):
        assert project.run(STAGES, *UNTIL) == 143
    finish(start(*launcher(2), "-m", "adapt", "run", project.recipe, STAGES, *UNTIL))
    torch.testing.assert_close(project.weights(), overfitted.weights(), atol=2e-4, rtol=0)


def test_a_damaged_best_checkpoint_is_not_built_on(project, capsys):
    with mishaps(spoil=[5], stop=11):
        assert project.run(STAGES, *UNTIL) == 143
    tensors = project.output / "checkpoints" / "step-0000001" / "__0_0.distcp"
    tensors.write_bytes(tensors.read_bytes()[::-1])
    assert project.run(STAGES, *UNTIL) == 2
    assert f"error: {tensors} " in capsys.readouterr().err


def test_a_checkpoint_that_names_none_builds_on_the_last_step_before_it(project, overfitted, monkeypatch):
    with monkeypatch.context() as patch, mishaps(spoil=[5]):
        patch.setattr(checkpoints, "_CLEAR_LEAD", 1)
        assert project.run(STAGES, *UNTIL) == 0
    weights = project.weights()
    assert not same_weights(weights, overfitted.weights())
    for name in ("model", "checkpoints/step-0000025"):
        shutil.rmtree(project.output / name)
    for path in (project.output / "checkpoints").iterdir():
        state = read_json(path / "state.json")
        del state["builds_on"]
        state |= {"bits_per_byte": state.pop("score"), "quantized": False}
        write_json(path / "state.json", state)
        write_json(path / "digests.json", folder_digests(path, but="digests.json"))

    assert project.run(STAGES, *UNTIL) == 0
    assert same_weights(project.weights(), weights)


@pytest.mark.parametrize(
    ("scores", "ends", "best"),
    [
        ([2.0, 3.0], True, 3),
        ([2.0, 2.01], True, 4),  # So small a lead is noise.
        ([None, None], True, 4),
        ([2.0, None], False, 3),
        ([None, None], False, 1),
    ],
)
def test_the_best_is_chosen_within_the_latest_stage(tmp_path, scores, ends, best):
    first = Checkpoint(step=1, ends_stage=False, builds_on=(), score=0.5, loss_scaler=None)
    for checkpoint in (
        first,
        replace(first, step=2, ends_stage=True, score=1.0),
        replace(first, step=3, builds_on=(1,), score=scores[0]),
        replace(first, step=4, builds_on=(1,), score=scores[1], ends_stage=ends),
    ):
        (path := checkpoints.checkpoint_path(tmp_path, checkpoint.step)).mkdir()
        checkpoints.seal_checkpoint(path, checkpoint)
    checkpoints.prune_checkpoints(tmp_path, keep=1)
    assert checkpoints.best_checkpoint(tmp_path).step == best


def test_a_file_that_the_user_put_in_a_checkpoint_is_kept_when_that_is_pruned(tmp_path):
    folder = tmp_path / "checkpoints"
    for step in (1, 2):
        path = checkpoints.checkpoint_path(folder, step)
        path.mkdir(parents=True)
        (path / "__0_0.distcp").write_bytes(b"tensors")
        checkpoints.seal_checkpoint(path, Checkpoint(step, False, builds_on=(), score=None, loss_scaler=None))
    notes = checkpoints.checkpoint_path(folder, 1) / "mine" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("This one wrote good samples.")

    checkpoints.prune_checkpoints(folder, keep=1)

    assert [path.name for path in folder.iterdir()] == ["step-0000002"]
    (kept,) = (path for path in (tmp_path / "previous").rglob("*") if path.is_file())
    assert kept == tmp_path / "previous" / "files-1" / notes.relative_to(tmp_path)
    assert kept.read_text() == "This one wrote good samples."


@pytest.fixture(scope="module")
def taught(tmp_path_factory, tiny_base):
    """Text, then pairs, then conversations. Bits per byte seem to get worse at every check."""
    folder = tmp_path_factory.mktemp("taught")
    project = Project.create(folder, tiny_base)
    talks = (json.dumps({"instruction": f"Count {n}", "response": f"It is {n}"}) for n in range(80))
    (folder / "talks.jsonl").write_text("\n".join(talks))
    stages = ", ".join(
        f"{{train: all, data: {data}, tokens: {steps * 256}, lr: 3e-3}}"
        for data, steps in (("text", 1), ("parallel", 12), ("chat", 12))
    )
    validate = StageTrainer.validate

    def with_worse_text(trainer, validation, done):
        return validate(trainer, validation, done) | {"held_out/target_bits_per_byte": float(done)}

    with mishaps(spoil=[20]), pytest.MonkeyPatch.context() as patch:
        patch.setattr(StageTrainer, "validate", with_worse_text)
        data = f"data.parallel={tsv(folder / 'pairs.tsv', SENTENCES[:60])}", f"data.chat={folder}/talks.jsonl"
        sizes = "training.sequence_length=128", "training.batch_tokens=256", "training.checkpoint_every=100"
        assert project.run(*data, *sizes, f"training.stages=[{stages}]", *UNTIL) == 0
    return project


def test_pairs_and_conversations_are_judged_by_their_own_measures(taught):
    assert [stage["delivered_steps"] for stage in summary(taught)["stages"]] == [1, 12, 2]
    assert (summary(taught)["steps"], summary(taught)["delivered_step"]) == (25, 15)
    mix = summary(taught)["stages"][1]["delivered_mix"]
    assert mix["parallel"] + mix.get("made_pairs", 0) == 15 * 127
    assert "held-out replies scored best at step 15 of 25" in " ".join(summary(taught)["warnings"])
    assert same_weights(taught.weights(), exported(taught, 15))


def mean_loss(folder, examples):
    """By transformers' own loss, of examples that are the ids with their labels."""
    model, nats, count = AutoModelForCausalLM.from_pretrained(folder), 0, 0
    for ids, labels in examples:
        ids, labels = torch.tensor([ids[:129]]), torch.tensor([labels[:129]])
        if targets := int((labels != -100).sum()):
            nats += targets * model(input_ids=ids, labels=labels).loss.item()
            count += targets
    return nats / count


def test_the_translation_loss_is_that_of_the_answer_in_both_directions(taught):
    exported(taught, 13)
    folder = taught.output.with_name("exported-13")
    tokenizer, examples = AutoTokenizer.from_pretrained(folder), []
    for pair in Corpus(taught.output / "corpus").held_out_pairs():
        for source, translation, language in ((*pair, "Kannada"), (*pair[::-1], "English")):
            texts = [f"{source}\n{language}:", f" {translation}"]
            prompt, answer = tokenizer(texts, add_special_tokens=False).input_ids
            prompt, answer = [tokenizer.bos_token_id, *prompt], [*answer, tokenizer.eos_token_id]
            examples.append((prompt + answer, [-100] * len(prompt) + answer))
    logged = taught.metrics()[12]["held_out/translation_loss"]
    assert logged == pytest.approx(mean_loss(folder, examples), rel=1e-4)


def test_the_reply_loss_is_that_of_the_assistants_turns(taught):
    template = ChatTemplate.load(taught.output / "model")
    encoded = map(template.encode, held_out_conversations(taught.output / "conversations"))
    examples = [(ids.tolist(), (ids * mask - 100 * ~mask).tolist()) for ids, mask in encoded]
    logged = taught.metrics()[14]["held_out/reply_loss"]
    assert logged == pytest.approx(mean_loss(taught.output / "model", examples), rel=1e-4)
