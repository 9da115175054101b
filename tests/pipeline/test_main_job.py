"""The shipped recipes, launched as the README says."""

import json
import re
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import real_tokenizers
from tests.hub_stand_in import Hub
from tests.projects import ROOT, TRAIN, Project, finish, launcher, start, wandb_history, wandb_records
from tests.tiny_models import SAMPLES, tiny_model

TEXT = "ಮಳೆಗಾಲದಲ್ಲಿ ಸರ್ಕಾರ ರೈತರಿಗೆ ನೆರವು ನೀಡಿತು, the paper said."
DOWNLOAD = """
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
ids = AutoTokenizer.from_pretrained(sys.argv[1])(sys.argv[2], return_tensors="pt").input_ids
torch.save((ids, AutoModelForCausalLM.from_pretrained(sys.argv[1])(ids).logits.detach()), sys.argv[3])
assert "adapt" not in sys.modules
"""


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = real_tokenizers.llama3(tmp_path_factory.mktemp("llama"))
    ids = {"bos_token_id": 128_000, "eos_token_id": 128_001}
    tiny_model(rows=128_256, hidden_size=16, max_position_embeddings=2048, **ids).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("base", "ranks"),
    [("tiny_base", 1), *(pytest.param("llama", ranks, marks=pytest.mark.slow) for ranks in (1, 2))],
)
def test_the_kannada_recipe_trains_tracks_and_publishes(base, ranks, request, tmp_path):
    llama = request.getfixturevalue(base)
    project = Project(ROOT / "recipes" / "kannada.yaml", tmp_path / "runs" / "kannada")
    overrides = [
        "model.base=stand-in/llama",
        f"data.target=[{SAMPLES / 'kannada'}]",
        f"data.parallel=[{SAMPLES / 'sentences.tsv'}]",
        f"data.replay=[{SAMPLES / 'english.txt'}]",
        "training.stages.0.tokens=1k",
        "training.stages.1.tokens=1k",
        "training.stages.2.tokens=1k",
        "hub.repo=me/Llama-Kannada",
        "tracking.wandb=tests",
    ]
    with Hub() as hub:
        hub.add_model("stand-in/llama", llama)
        job = start(
            *launcher(ranks),
            TRAIN,
            project.recipe,
            *overrides,
            env=hub.environment(tmp_path / "a"),
            cwd=tmp_path,
        )
        table, progress = finish(job)
        download = (sys.executable, "-c", DOWNLOAD, "me/Llama-Kannada", TEXT, tmp_path / "got.pt")
        finish(start(*download, env=hub.environment(tmp_path / "b")))

    assert table.count("held-out target") == 2
    assert f"on {ranks} × CPU" in progress
    assert "tokens/s" in progress
    ids, logits = torch.load(tmp_path / "got.pt")
    assert ids[0].tolist() == AutoTokenizer.from_pretrained(project.output / "model")(TEXT).input_ids
    assert ids.shape[1] < len(AutoTokenizer.from_pretrained(llama)(TEXT).input_ids) / 2
    assert torch.equal(logits, AutoModelForCausalLM.from_pretrained(project.output / "model")(ids).logits)

    repository = hub.models["me/Llama-Kannada"]
    assert repository.private
    assert "base_model: stand-in/llama" in repository.files["README.md"].decode()
    assert not any(str(tmp_path).encode() in content for content in repository.files.values())

    (run,) = (record.run for record in wandb_records(project.output) if record.HasField("run"))
    assert run.project == "tests"
    config = {entry.key: json.loads(entry.value_json) for entry in run.config.update}
    assert config["training"]["batch_tokens"] == 512
    history = wandb_history(project.output)
    steps = [row for row in history if "train/loss" in row]
    assert [(row["step"], row["train/loss"]) for row in steps] == project.losses()
    assert steps[0].keys() >= {"train/lr", "train/grad_norm", "train/tokens_per_second"}
    assert (
        history[-1]["bits_per_byte/target/result"]
        == project.report()["sets"]["target"]["result"]["bits_per_byte"]
    )


@pytest.mark.slow
def test_the_readmes_commands_run_and_the_demo_keeps_its_promise(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "adapt", "recipes", ".venv"):
        (tmp_path / name).symlink_to(ROOT / name)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    commands = [line for block in blocks for line in block.splitlines() if not line.startswith("make test")]
    output, _ = finish(start("bash", "-ec", "\n".join(commands), cwd=tmp_path), timeout=2400)
    assert "held-out target" in output and "Translating English into Kannada: held-out sentences" in output
    demo = Project(tmp_path / "recipes" / "quickstart.yaml", tmp_path / "runs" / "quickstart")
    sets, understanding = demo.report()["sets"], demo.report()["understanding"]
    for task in ("choose_pivot", "choose_target"):
        assert understanding[task]["result"]["score"] > 0.7 > understanding[task]["base"]["score"]
    assert sets["target"]["result"]["bits_per_byte"] < 0.95 * sets["target"]["base"]["bits_per_byte"]
    assert sets["target"]["base"]["tokens_per_word"] > 6 * sets["target"]["result"]["tokens_per_word"]
    assert sets["replay"]["result"]["bits_per_byte"] < 1.03 * sets["replay"]["base"]["bits_per_byte"]
