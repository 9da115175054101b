"""`tokenizer.prune` through a whole run, and on each family's embeddings."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from adapt import tokenizer
from adapt.corpus import Corpus
from adapt.embeddings import pruning
from adapt.errors import AdaptError
from adapt.files import read_json
from adapt.model.loading import load_model
from tests import real_tokenizers
from tests.model.families import CONFIGS, published_model
from tests.projects import Project, adapt, same_weights
from tests.release.conftest import program  # noqa: F401 - a fixture
from tests.release.test_gguf import assert_same_ids, export_gguf, llama_cpp, project_on  # noqa: F401
from tests.tiny_models import CHAT_TEMPLATE, save_base, tiny_model
from tests.tokenizer import samples

SYSTEM = "{{ '<|im_start|>system\\nThe farmers watched the weather.<|im_end|>' }}"
CHATML = SYSTEM + CHAT_TEMPLATE.replace("<s>", "<|im_start|>").replace("</s>", "<|im_end|>")
QUESTION = [{"role": "user", "content": "ಮಳೆ?"}]
ANSWER = samples.ENGLISH[-1]


def save_qwen(folder, *stops):
    """Its special tokens follow the vocabulary, so pruning moves them all."""
    vocabulary = tokenizer.load(samples.qwen(folder))
    model = tiny_model("qwen3", rows=vocabulary.size + 7, **vocabulary.special_ids | {"bos_token_id": None})
    if stops:
        model.generation_config.eos_token_id = [vocabulary.ids[token] for token in stops]
        (folder / "chat_template.jinja").write_text(CHATML)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """An assistant's run, the same with `prune` set afterwards, and that recipe's overrides."""
    folder = tmp_path_factory.mktemp("pruned")
    project = Project.create(folder, save_qwen(folder / "base"))
    (folder / "english.txt").write_text("\n".join(samples.ENGLISH[:8]))
    (folder / "chat.jsonl").write_text(json.dumps({"prompt": "ಮಳೆ?", "response": ANSWER}))
    keys = [
        f"model.instruct={save_qwen(folder / 'sibling', '<|im_end|>', '<|endoftext|>')}",
        f"data.chat={folder / 'chat.jsonl'}",
        "training={sequence_length: 128, batch_tokens: 128, stages: [{train: all, tokens: 256}]}",
        "evaluation={held_out_limit: 600, samples: 1, replies: 1}",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        assert project.run(*keys, "--until", "training") == 0
        whole = Project(project.recipe, shutil.copytree(project.output, folder / "whole"))
        assert project.run(*keys, "tokenizer.prune=0.9") == 0
    return whole, project, keys


def test_the_pruned_model_predicts_its_text_as_before(runs):
    whole, pruned, _ = runs
    assert pruned.metrics() == whole.metrics()  # Nothing was trained again.
    before, after = (AutoTokenizer.from_pretrained(run.output / "model") for run in (whole, pruned))
    assert len(after) < 0.8 * len(before)
    splits = Corpus(pruned.output / "corpus")
    conversation = before.apply_chat_template(
        [*QUESTION, {"role": "assistant", "content": ANSWER}], tokenize=False
    )
    for text in (*splits.train("target"), *splits.train("replay"), conversation):
        assert after(text).tokens() == before(text).tokens()

    kept = before.convert_tokens_to_ids(after.convert_ids_to_tokens(range(len(after))))
    expected, found = (
        AutoModelForCausalLM.from_pretrained(run.output / "model")(
            **vocabulary.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt")
        ).logits
        for run, vocabulary in ((whole, before), (pruned, after))
    )
    torch.testing.assert_close(found, expected[..., kept])


def test_the_configs_name_the_same_tokens(runs):
    model = runs[1].output / "model"
    name = AutoTokenizer.from_pretrained(model).convert_ids_to_tokens
    for config in (read_json(model / file) for file in ("config.json", "generation_config.json")):
        assert name(config["eos_token_id"]) == ["<|im_end|>", "<|endoftext|>"]
        assert name(config["pad_token_id"]) == "<|endoftext|>"


def test_the_report_and_the_card_are_of_the_pruned_model(runs):
    _, pruned, _ = runs
    report, size = pruned.report(), tokenizer.load(pruned.output / "model").size
    summary = report["training"]["pruning"]
    assert report["sets"]["replay"]["result"]["vocab_size"] == summary["vocab_size"]["after"] == size
    assert summary["parameters"]["after"] == sum(map(torch.numel, pruned.weights().values()))
    assert "source" in report["assistant"]["scores"]["instructions"]
    assert any("of the tokens of held-out replay text" in warning for warning in report["warnings"])
    card = (pruned.output / "model" / "README.md").read_text()
    assert f"which leaves {size:,} tokens" in card and "with its ids kept" not in card


def test_a_checkpoint_is_exported_pruned_and_the_key_can_be_taken_back(runs, tmp_path, capsys):
    whole, pruned, keys = runs
    copy = Project(pruned.recipe, shutil.copytree(pruned.output, tmp_path / "run"))
    assert (
        adapt("export", copy.output, "--checkpoint", copy.checkpoints()[-1], "--to", copy.output / "a") == 0
    )
    assert same_weights(copy.weights("a"), pruned.weights())
    shutil.rmtree(copy.output / "tokens")
    assert (
        adapt("export", copy.output, "--checkpoint", copy.checkpoints()[-1], "--to", copy.output / "b") == 2
    )
    assert "`tokenizer.prune` needs corpus/ and tokens/" in capsys.readouterr().err
    assert copy.run(*keys, f"output={copy.output}", "--until", "training") == 0
    assert same_weights(copy.weights(), whole.weights())


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["tokenizer.prune=50"], "a share of the base's tokens such as 0.5"),
        (["tokenizer.prune=1"], "a share of the base's tokens such as 0.5"),
        (["tokenizer={method: bpe, prune: true}"], "`prune` does not apply to `method: bpe`"),
        (["tokenizer.prune=true", "training.stages=[]"], "this recipe trains none"),
    ],
)
def test_a_recipe_that_cannot_be_pruned_is_refused(project, capsys, overrides, cause):
    assert project.run(*overrides) == 2
    assert cause in capsys.readouterr().err


def test_a_base_without_bytes_is_refused_before_any_work(project, tmp_path, capsys):
    (base := tmp_path / "unigram").mkdir()
    samples.build(base / "model", method="unigram", vocab_size=500)
    assert project.run(f"model.base={base / 'model'}", "tokenizer={method: keep, prune: true}") == 2
    assert "can be pruned" in capsys.readouterr().err and not (project.output / "corpus").exists()


@pytest.mark.parametrize("family", ["phi", "gpt2", *CONFIGS])
def test_each_family_keeps_its_logits(tmp_path, family):
    model = published_model(family) if family in CONFIGS else tiny_model(family, tied=False)
    model.generation_config.suppress_tokens = [298]
    (pruned := tmp_path / "pruned").mkdir()
    kept, _ = pruning.write_pruned(save_base(tmp_path / "whole", model), range(280, 299), pruned)
    assert len(kept) < 290
    after = load_model(pruned)
    assert after.generation_config.suppress_tokens == [kept.index(298)]
    ids = torch.tensor([[0, 70, len(kept) - 1, 260]])
    torch.testing.assert_close(after(ids).logits, model(torch.tensor(kept)[ids]).logits[..., kept])


def test_a_model_that_reads_ids_elsewhere_is_refused(tmp_path, monkeypatch):
    model = tiny_model()
    model.get_input_embeddings().register_forward_hook(lambda _, ids, output: output + ids[0][..., None] % 7)
    monkeypatch.setattr(pruning, "load_model", lambda _: model)
    with pytest.raises(AdaptError, match="predicts differently after pruning"):
        pruning.write_pruned(save_base(tmp_path), range(280, 299), tmp_path / "pruned")


@pytest.mark.slow
@pytest.mark.parametrize("base", [real_tokenizers.llama3, real_tokenizers.mistral])
def test_llama_cpp_gives_the_pruned_ids(llama_cpp, tmp_path, base):  # noqa: F811
    project = project_on(base, tmp_path)
    steps = "training.stages=[{train: new_rows, tokens: 160}]"
    assert project.run(steps, "tokenizer.prune=0.9", "--until", "training") == 0
    status, file = export_gguf(project)
    assert status == 0
    ids = assert_same_ids(llama_cpp, file, project, "ಮಳೆಗಾಲ: photosynthesis, дождь")
    assert max(ids) < tokenizer.load(tmp_path / "base").size / 4
