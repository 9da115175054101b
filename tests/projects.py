"""A user's project in a temporary folder: a recipe, and ways to run it."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import yaml
from accelerate.state import AcceleratorState
from safetensors.torch import load_file

from adapt.cli import main
from tests.tiny_models import SAMPLES

ROOT = Path(__file__).parents[1]
TRAIN = ROOT / "adapt" / "train.py"


@dataclass
class Project:
    recipe: Path
    output: Path

    @classmethod
    def create(cls, folder, base):
        """Eight steps in two stages, on a little Kannada and English."""
        folder.mkdir(exist_ok=True)
        (folder / "kannada.txt").write_bytes((SAMPLES / "kannada" / "news.txt").read_bytes())
        (folder / "english.txt").write_bytes((SAMPLES / "english.txt").read_bytes())
        recipe = {
            "name": "tiny",
            "language": "kan",
            "output": str(folder / "run"),
            "model": {"base": str(base)},
            "data": {"target": ["kannada.txt"], "replay": ["english.txt"], "replay_share": 0.25},
            "tokenizer": {"new_tokens": 200},
            "embeddings": {"init": "subword_mean"},
            "training": {
                "sequence_length": 32,
                "batch_tokens": 160,
                "precision": "fp32",
                "checkpoint_every": 2,
                "stages": [{"train": "new_rows", "tokens": 480}, {"train": "all", "tokens": 800, "lr": 1e-3}],
            },
            "evaluation": {"held_out_limit": 600},
        }
        (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
        return cls(folder / "recipe.yaml", folder / "run")

    def run(self, *arguments, command="run"):
        """In this process. Returns the exit status."""
        return adapt(command, self.recipe, *arguments)

    def metrics(self):
        return [json.loads(line) for line in (self.output / "metrics.jsonl").read_text().splitlines()]

    def losses(self):
        return [(metrics["step"], metrics["loss"]) for metrics in self.metrics()]

    def report(self):
        return json.loads((self.output / "report.json").read_text())

    def initializer(self):
        return json.loads((self.output / "initial" / ".step.json").read_text())["summary"]["init"]

    def weights(self, folder="model"):
        return load_file(self.output / folder / "model.safetensors")

    def checkpoints(self):
        return sorted(int(path.name.removeprefix("step-")) for path in self.output.glob("checkpoints/step-*"))


def adapt(*arguments):
    AcceleratorState._reset_state(reset_partial_state=True)  # It keeps the last test's device.
    return main(list(map(str, arguments)))


def same_weights(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def launcher(ranks):
    command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", ranks]
    return [*command, "--multi_gpu", "--main_process_port", free_port()] if ranks > 1 else command


def start(*command, env=None, **options):
    environment = {**os.environ, "ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", **(env or {})}
    environment.pop("WANDB_SERVICE", None)  # Left by a run in this process, whose service it would share.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(list(map(str, command)), env=environment, **{**pipes, **options})


def finish(process, status=0, timeout=900):
    """The process's output and errors, once it has ended with that status."""
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, errors[-5000:]
    return output, errors


def wandb_records(folder):
    """Every record of the offline runs under `folder`, oldest run first."""
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(folder.glob("wandb/offline-run-*/run-*.wandb")):
        for payload in _log_entries(path.read_bytes()):
            yield Record.FromString(payload)


def _log_entries(content):
    """LevelDB's log format: after W&B's 7-byte header, fragments within blocks of 32 KiB."""
    place, entry = 7, b""
    while place + 7 <= len(content):
        if (room := -place % 32768) < 7:
            place += room
        length, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        entry += content[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):
            yield entry
            entry = b""


def wandb_history(folder):
    rows = (record.history.item for record in wandb_records(folder) if record.HasField("history"))
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row} for row in rows
    ]
