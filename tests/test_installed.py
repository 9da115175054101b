"""Other environments: the package as users install it, and its result where the package is absent."""

import json
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import real_tokenizers
from tests.hub_stand_in import Hub
from tests.model.families import CONFIGS, published_model
from tests.projects import ROOT, Project, finish, start, wandb_history
from tests.tiny_models import FAMILIES, SAMPLES, save_base, tiny_model

pytestmark = pytest.mark.slow

OUR_PACKAGES = Path(site.getsitepackages()[0])
TEXT = "ಮಳೆಗಾಲದಲ್ಲಿ ಸರ್ಕಾರ ರೈತರಿಗೆ 1,250 ನೆರವು ನೀಡಿತು,  the paper said."
LOAD = """
import importlib.util, sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

assert importlib.util.find_spec("adapt") is None
text, saved, *folders = sys.argv[1:]
found = {}
for folder in folders:
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    inputs = tokenizer(text, return_tensors="pt")
    logits = model(**inputs).logits.detach()
    # The rows that only pad the matrix become the likeliest.
    padding = torch.arange(logits.shape[-1]) >= len(tokenizer)
    model.get_output_embeddings().register_forward_hook(lambda _, __, logits: logits + 100 * padding)
    sampled = model.generate(**inputs, do_sample=True, max_new_tokens=5, pad_token_id=tokenizer.eos_token_id)
    found[folder] = inputs.input_ids, logits, tokenizer.convert_ids_to_tokens(sampled[0])
torch.save(found, saved)
"""


@dataclass
class Environment:
    folder: Path

    @classmethod
    def create(cls, folder, *, share_all):
        """With our torch, since pip would fetch gigabytes, and if asked with all else but adapt."""
        venv.create(folder, symlinks=True)
        packages = folder / OUR_PACKAGES.relative_to(sys.prefix)
        if share_all:
            (packages / "shared.pth").write_text(str(OUR_PACKAGES))
        for pattern in ("torch*", "functorch", "nvidia*", "triton*", "cuda*"):
            for path in OUR_PACKAGES.glob(pattern):
                (packages / path.name).symlink_to(path)
        return cls(folder)

    def install(self, *requirements):
        python = self.folder / "bin" / "python"
        pip("--python", python, "install", "--no-compile", f"torch=={version('torch')}", *requirements)
        return self

    def run(self, program, *arguments, **options):
        return finish(start(self.folder / "bin" / program, *arguments, cwd=self.folder, **options))


def pip(*arguments):
    finish(start(sys.executable, "-m", "pip", "--quiet", *arguments))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree as it stands."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "adapt", folder / "adapt", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


def run_the_main_job(environment, base, folder):
    """From `adapt new` to a published model, through as many of the libraries as one run can reach."""
    environment.run("adapt", "new", folder / "kannada")
    lines = (SAMPLES / "kannada" / "news.txt").read_text().splitlines()
    rows = [{"text": line, "start": line[:12], "next": line[12:24]} for line in lines]
    (folder / "news.json").write_text(json.dumps(rows))
    task = {"name": "next", "type": "translation", "prompt": "{{ start }}", "answer": "next", "examples": 2}
    settings = {
        "output": str(folder / "run"),
        "model.base": "stand-in/base",
        "data.target": [str(folder / "news.json")],
        "data.replay": [str(SAMPLES / "english.txt")],
        "training.stages": [{"train": train, "tokens": 500} for train in ("new_rows", "lora", "all")],
        "evaluation": {"samples": 1, "tasks": [task | {"data": str(folder / "news.json")}]},
        "tracking.wandb": "tests",
        "hub.repo": "me/kannada",
    }
    job = (folder / "kannada.yaml", *(f"{key}={json.dumps(value)}" for key, value in settings.items()))
    with Hub() as hub:
        hub.add_model("stand-in/base", base)
        launch = ("-m", "accelerate.commands.launch", "--num_processes", 1, "-m", "adapt.train")
        output, _ = environment.run("python", *launch, *job, env=hub.environment(folder / "home"))
    assert "held-out target" in output and "chrF" in output
    assert hub.models["me/kannada"].files.keys() >= {"README.md", "model.safetensors", "tokenizer.json"}
    assert "<style>" in (folder / "run" / "report.html").read_text()
    assert any("train/loss" in row for row in wandb_history(folder / "run"))
    location, _ = environment.run("python", "-c", "import adapt; print(adapt.__file__)")
    assert Path(location).is_relative_to(environment.folder) and Path(location).with_name("py.typed").exists()


@pytest.fixture(scope="module")
def oldest(repository, tmp_path_factory):
    """The wheel, with the oldest releases that it allows."""
    folder = tmp_path_factory.mktemp("oldest")
    pip("wheel", "--no-deps", "--wheel-dir", folder, repository)
    ranges = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert all(re.fullmatch(r"[^<>=]+>=[\d.]+", each) for each in ranges)
    pins = [each.replace(">=", "==") for each in ranges if not each.startswith("torch>")]
    return Environment.create(folder / "venv", share_all=False).install(*folder.glob("*.whl"), *pins)


def test_the_oldest_releases_run_the_main_job_and_train_the_families(oldest, tiny_base, tmp_path):
    run_the_main_job(oldest, tiny_base, tmp_path)

    unigram = (
        "model=null",
        "tokenizer={method: unigram, vocab_size: 400}",
        f"data.target={SAMPLES / 'kannada'}",
    )
    oldest.run("adapt", "run", tmp_path / "kannada.yaml", *unigram)
    assert (oldest.folder / "runs" / "kannada" / "tokenizer" / "tokenizer.model").exists()

    # Colab has this torchao, and peft looks at it whether or not the model uses it.
    oldest.install("pytest", "torchao==0.10.0")
    tests = ROOT / "tests" / "model" / "test_families.py", ROOT / "tests" / "model" / "test_packed.py"
    oldest.run("python", "-m", "pytest", "-p", "no:cacheprovider", "-k", "gemma or not every_step", *tests)


def test_an_install_from_git_runs(repository, tiny_base, tmp_path):
    environment = Environment.create(tmp_path / "venv", share_all=True)
    run_the_main_job(environment.install(f"git+{repository.as_uri()}"), tiny_base, tmp_path)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Every family, with a padded matrix and unusual positions, and a vocabulary above 100,000."""
    rope = {"rope_theta": 123.0, "rope_type": "linear", "factor": 2.0}
    settings = {family: {"rope_parameters": dict(rope)} for family in FAMILIES} | {"gpt2": {}}
    layers = {"full_attention": dict(rope), "sliding_attention": {"rope_type": "default", "rope_theta": 45.0}}
    settings["gemma3_text"] = {"rope_parameters": layers}
    bases = [
        save_base(tmp_path_factory.mktemp(family), tiny_model(family, rows=640, **settings[family]))
        for family in FAMILIES
    ]
    padded = {"vocab_size": 640}
    multimodal = {"text_config": CONFIGS["gemma3"]["text_config"] | padded}
    for family, keys in ("phi3", padded), ("gemma3", multimodal):
        bases.append(save_base(tmp_path_factory.mktemp(family), published_model(family, **keys)))
    bases.append(real_tokenizers.llama3(tmp_path_factory.mktemp("large")))
    tiny_model("qwen3", rows=128_512, bos_token_id=128_000, eos_token_id=128_001).save_pretrained(bases[-1])
    projects = [Project.create(base / "project", base) for base in bases]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        for project in projects:
            assert project.run("training.stages=[{train: lora, tokens: 160}]", "--until", "training") == 0
    return [str(project.output / "model") for project in projects]


@pytest.mark.parametrize("transformers", [version("transformers"), "4.57.*"])
def test_the_result_loads_without_adapt_and_without_a_warning(results, transformers, tmp_path):
    environment = Environment.create(tmp_path / "venv", share_all=True).install(
        f"transformers=={transformers}"
    )
    installed, _ = environment.run(
        "python", "-c", "import importlib.metadata as m; print(m.version('transformers'))"
    )
    assert installed.startswith(transformers.rstrip("*"))
    quiet = {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    output, errors = environment.run("python", "-c", LOAD, TEXT, "found.pt", *results, env=quiet)
    # transformers 5 says this of Phi-4-mini's own config too, so it is no fault of the result's.
    assert output + re.sub(r".*Please set the `factor` field of `rope_parameters`.*\n", "", errors) == ""
    found = torch.load(environment.folder / "found.pt")
    for folder in results:
        ids, logits, sampled = found[folder]
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert ids[0].tolist() == tokenizer(TEXT).input_ids
        torch.testing.assert_close(
            logits, AutoModelForCausalLM.from_pretrained(folder)(ids).logits, msg=folder
        )
        assert logits.shape[-1] > len(tokenizer) and None not in sampled
        assert not any("auto_map" in path.read_text() for path in Path(folder).glob("*config.json"))
