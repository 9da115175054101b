"""A run at real size on a CPU, killed once and resumed: its main memory, and what it learns.

    python -m benchmarks.real_size CORPUS_DIR WORK_DIR [--base MODEL] [--limit GIGABYTES]

SmolLM2-1.7B gets 4,000 Kannada tokens, and trains `new_rows` and then a 4-bit `lora`. Linux only.
"""

import json
import resource
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from benchmarks.processes import alone

STAGE_STEPS, BATCH_TOKENS = 8, 256
KILLED_AFTER = STAGE_STEPS + 4
# A run is in the first of these parts whose file it has yet to write.
PARTS = {
    "checks, corpus and tokenizer": "tokenizer",
    "embeddings": "initial",
    "new_rows": f"checkpoints/step-{STAGE_STEPS:07d}",
    "4-bit lora": f"checkpoints/step-{2 * STAGE_STEPS:07d}",
    "export": "model",
    "evaluation": "report.json",
}


def recipe(corpora, run, base):
    tokens = STAGE_STEPS * BATCH_TOKENS
    return {
        "name": "real-size",
        "language": "kan",
        "output": str(run),
        "model": {"base": base},
        "data": {
            "target": [{"path": str(corpora / "kan_wikipedia.txt.gz"), "limit": "4MB"}],
            "replay_share": 0,
        },
        "tokenizer": {"new_tokens": 4000},
        "embeddings": {"init": "subword_mean"},
        "training": {
            "sequence_length": 64,
            "batch_tokens": BATCH_TOKENS,
            "checkpoint_every": 4,
            "stages": [
                {"train": "new_rows", "tokens": tokens},
                {"train": "lora", "quantize": "4bit", "tokens": tokens},
            ],
        },
        "evaluation": {"held_out_limit": 1500, "samples": 0},
    }


def memory(process):
    """Of a process and its children: all resident bytes, and those that are not mapped from a file."""
    resident = anonymous = 0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            info = each.memory_info()
            resident += info.rss
            anonymous += info.rss - info.shared
    return resident, anonymous


def watch(recipe_file, run, peaks, limit, kill_at=None):
    """Run the recipe to its end, or kill it once `kill_at` exists. `peaks` gets each part's memory."""
    process = psutil.Popen([sys.executable, "-m", "adapt", "run", recipe_file])
    while process.poll() is None:
        part = next((part for part, name in PARTS.items() if not (run / name).exists()), "evaluation")
        used = memory(process)
        peaks[part] = tuple(map(max, peaks[part], used))
        if used[0] > limit:
            process.kill()
            sys.exit(f"Killed in {part}, at {used[0] / 1e9:.1f} GB.")
        if kill_at and kill_at.exists():
            process.kill()
            process.wait()
            return
        time.sleep(0.25)
    if process.returncode or kill_at:
        raise subprocess.CalledProcessError(process.returncode, process.args)


def loss_in_plain_transformers(folder, texts):
    """In nats a token, on the first tokens of each text."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    assert "adapt" not in sys.modules
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    encoded = [tokenizer(text, return_tensors="pt").input_ids[:, :64] for text in texts]
    with torch.no_grad():
        losses = [model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in encoded]
    return sum(losses) / sum(ids.shape[1] - 1 for ids in encoded)


def main():
    from adapt.corpus import Corpus
    from adapt.runs.folder import RunFolder
    from adapt.runs.steps import step_record

    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-1.7B")
    parser.add_argument("--limit", type=float, default=12.5, help="the run is killed above this many GB")
    options = parser.parse_args()

    options.work.mkdir(parents=True)
    recipe_file, folder = options.work / "recipe.yaml", RunFolder(options.work.resolve() / "run")
    recipe_file.write_text(yaml.safe_dump(recipe(options.corpora.resolve(), folder.root, options.base)))
    peaks, limit = defaultdict(lambda: (0, 0)), options.limit * 1e9
    watch(recipe_file, folder.root, peaks, limit, kill_at=folder.checkpoints / f"step-{KILLED_AFTER:07d}")
    watch(recipe_file, folder.root, peaks, limit)

    parameters = step_record(folder.initial)["summary"]["parameters"]
    print("| Part | Resident GB | Bytes a parameter | GB not mapped from a file |\n|---|--:|--:|--:|")
    for part, (resident, anonymous) in peaks.items():
        print(f"| {part} | {resident / 1e9:.1f} | {resident / parameters:.1f} | {anonymous / 1e9:.1f} |")
    exact = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024  # The table's are samples.
    print(f"The largest process peaked at {exact / 1e9:.1f} GB, {exact / parameters:.1f} bytes a parameter")
    metrics = [json.loads(line) for line in folder.metrics.read_text().splitlines()]
    assert [each["step"] for each in metrics] == list(range(1, 2 * STAGE_STEPS + 1))
    for step in (STAGE_STEPS, 2 * STAGE_STEPS):
        print(f"Step {step}: {metrics[step - 1]['held_out/target_bits_per_byte']:.3f} held-out bits per byte")
    texts = Corpus(folder.corpus).held_out("target", 100_000)[:8]
    before, after = (
        alone(loss_in_plain_transformers, path, texts) for path in (folder.initial, folder.model)
    )
    print(f"Held-out loss in plain transformers: {before:.2f} before training, {after:.2f} after")


if __name__ == "__main__":
    main()
