"""Training speed and peak memory, beside transformers' Trainer. Each contender has a process of its own.

    python -m benchmarks.training_speed CORPUS_DIR [--precision fp32] [--shape llama-3.2-1b] [--cpu-time]

All get the same model, data, precision and micro-batch. Without CORPUS_DIR the quick start's text is used.
"""

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from adapt.console import print_table
from adapt.pipeline import prepare
from adapt.recipe import Recipe
from adapt.runs.folder import RunFolder
from benchmarks.processes import alone, peak_resident_memory

WARM_UP, TIMED = 1, 3
SAMPLES = Path(__file__).parents[1] / "recipes" / "quickstart" / "kannada"
# Sequence length, and sequences in a pass, which is also a step.
SHAPES = {"smollm2-135m": (1024, 1), "llama-3.2-1b": (2048, 8)}


def base_of(shape, folder):
    if shape == "smollm2-135m":
        return "HuggingFaceTB/SmolLM2-135M"
    from tests import real_tokenizers
    from tests.tiny_models import tiny_model

    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
    }
    rest = {"num_key_value_heads": 8, "max_position_embeddings": 131_072, "initializer_range": 0.02}
    tiny_model(rows=128_256, **sizes, **rest).bfloat16().save_pretrained(folder)
    return str(real_tokenizers.llama3(folder))


def job_of(recipe):
    from adapt.training.job import Job

    return Job(recipe, RunFolder(recipe.folder))


def peak_memory():
    import torch

    return torch.cuda.max_memory_allocated() if torch.cuda.is_available() else peak_resident_memory()


class Stopwatch:
    """Times steps. With a barrier, contenders take each step together and are timed in CPU seconds."""

    def __init__(self, barrier=None):
        self.barrier, self.laps, self.in_system = barrier, [], []
        self.now = time.process_time if barrier else time.perf_counter

    def start(self):
        if self.barrier:
            self.barrier.wait()
        self.started, self.times = self.now(), os.times()

    def stop(self):
        import torch

        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.laps.append(self.now() - self.started)
        user, system = os.times().user - self.times.user, os.times().system - self.times.system
        self.in_system.append(system / (user + system))  # Nearly all of it is page faults.

    def results(self, job):
        speed = job.plan.batch_targets / statistics.median(self.laps[WARM_UP:])
        in_system = statistics.median(self.in_system[WARM_UP:])
        return {
            "tokens_per_second": speed,
            "in_system": in_system,
            "memory": peak_memory(),
            "laps": self.laps,
        }


def run_adapt(recipe, watch):
    from adapt.model.accelerator import start_accelerator
    from adapt.model.loading import load_model
    from adapt.training.allocator import keep_freed_memory
    from adapt.training.loop import StageTrainer

    job, accelerator = job_of(recipe), start_accelerator(recipe.training.precision)
    trainer = StageTrainer(job, job.plan.stages[0], accelerator, load_model(job.folder.initial))
    with keep_freed_memory(accelerator.device):
        for step in range(WARM_UP + TIMED):
            watch.start()
            trainer.train_step(step)
            watch.stop()
    sequences = (WARM_UP + TIMED) * job.plan.batch_size
    return {
        **watch.results(job),
        "bytes_per_token": trainer.data.bytes_before(sequences) / (sequences * job.plan.sequence_length),
        "planned": trainer.execution.peak_bytes,
        "flops_per_token": trainer.execution.footprint.flops_per_token(job.plan.sequence_length),
    }


def run_trainer(recipe, watch, liger=False):
    import torch
    from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments

    job = job_of(recipe)
    model = AutoModelForCausalLM.from_pretrained(
        job.folder.initial, dtype=torch.float32, attn_implementation="sdpa"
    )
    if recipe.training.stages[0].train == "new_rows":
        from peft import TrainableTokensConfig, get_peft_model

        model = get_peft_model(model, TrainableTokensConfig(token_indices=job.new_ids))

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            watch.start()

        def on_step_end(self, *_, **__):
            watch.stop()

    sequences = job.sources["text"].batch(range((WARM_UP + TIMED) * job.plan.batch_size)).input_ids
    arguments = TrainingArguments(
        recipe.folder / "trainer",
        per_device_train_batch_size=job.plan.batch_size,
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        optim="adamw_torch_fused",
        bf16=recipe.training.precision == "bf16",
        fp16=recipe.training.precision == "fp16",
        use_cpu=not torch.cuda.is_available(),
        use_liger_kernel=liger,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    examples = [{"input_ids": ids, "labels": ids} for ids in sequences]
    Trainer(model, arguments, train_dataset=examples, callbacks=[Clock()]).train()
    return watch.results(job)


# How each runs, and what it changes in the recipe.
CONTENDERS = {
    "Trainer": (run_trainer, {}),
    "Trainer-Liger": (partial(run_trainer, liger=True), {}),
    "adapt": (run_adapt, {}),
    "adapt-low-memory": (run_adapt, {"low_memory": True}),
    "adapt-unextended": (run_adapt, {"extends": False}),
}


def suits(name, train, device):
    if name == "Trainer-Liger":
        return device.type == "cuda" and train == "all" and importlib.util.find_spec("liger_kernel")
    return train == "all" or name != "adapt-unextended"


def contend(name, recipe, barrier=None):
    try:
        return CONTENDERS[name][0](recipe, Stopwatch(barrier))
    except BaseException:
        if barrier:
            barrier.abort()  # Or the others would wait for ever.
        raise


def together(recipes):
    with multiprocessing.Manager() as manager, ThreadPoolExecutor(len(recipes)) as pool:
        barrier = manager.Barrier(len(recipes))
        return list(pool.map(lambda name: alone(contend, name, recipes[name], barrier), recipes))


def matmul_peak(precision, now):
    import torch

    from adapt.model.hardware import DTYPES, default_device

    device = default_device()
    size = 2048 if device.type == "cpu" else 8192
    matrix, times = torch.randn(size, size, dtype=DTYPES[precision], device=device), []
    for _ in range(8):
        started = now()
        (matrix @ matrix)[0, 0].item()
        times.append(now() - started)
    return 2 * size**3 / min(times)


def measure(options, folder):
    from adapt.model.hardware import choose_precision, default_device

    precision = choose_precision(options.precision, default_device())
    length, batch_size = SHAPES[options.shape]
    base, target = (
        base_of(options.shape, folder / "base"),
        options.corpus / "kan_*.txt.gz" if options.corpus else SAMPLES,
    )

    def prepared(train, extends=True, **settings):
        shape = {"sequence_length": length, "batch_tokens": length * batch_size, "micro_batch": batch_size}
        recipe = Recipe(
            name="speed",
            language="kan",
            output=folder / ("extended" if extends else "unextended"),
            model={"base": base},
            data={"target": str(target), "replay_share": 0},
            tokenizer={"new_tokens": 16_000} if extends else {"method": "keep"},
            embeddings={"init": "subword_mean"},
            # The budget of a real run, for which compiling pays.
            training={
                **shape,
                "precision": precision,
                "stages": [{"train": train, "tokens": "200M"}],
                **settings,
            },
        )
        RunFolder(recipe.folder).create()
        return prepare(recipe, "embeddings").recipe

    peak = alone(matmul_peak, precision, time.process_time if options.cpu_time else time.perf_counter)
    print(f"{options.shape} in {precision}; the matmul peak is {peak / 1e9:,.0f} GFLOPS")
    for train in options.stages:
        names = [name for name in ("Trainer", *options.contenders) if suits(name, train, default_device())]
        recipes = {name: prepared(train, **CONTENDERS[name][1]) for name in dict.fromkeys(names)}
        results = (
            together(recipes) if options.cpu_time else [alone(contend, *item) for item in recipes.items()]
        )
        for name, metrics in zip(recipes, results, strict=True):
            yield describe(f"{train}: {name}", metrics, results[0], peak)


def describe(name, metrics, trainer, peak):
    speed, memory = metrics["tokens_per_second"], metrics["memory"]
    row = [name, f"{speed:,.0f}", f"{speed / trainer['tokens_per_second']:.2f}"]
    row += [f"{metrics['in_system']:.0%}", f"{memory / 1e9:.2f}", f"{memory / trainer['memory']:.0%}"]
    if "planned" in metrics:
        share = speed * metrics["flops_per_token"] / peak
        row += [
            f"{metrics['planned'] / 1e9:.2f}",
            f"{share:.0%}",
            f"{speed * metrics['bytes_per_token']:,.0f}",
        ]
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path, nargs="?")
    parser.add_argument("--shape", choices=SHAPES, default="smollm2-135m")
    parser.add_argument("--precision", choices=("auto", "bf16", "fp16", "fp32"), default="auto")
    parser.add_argument("--stages", nargs="+", choices=("new_rows", "all"), default=["new_rows", "all"])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="and Trainer")
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="for a busy machine, with OMP_NUM_THREADS=1: run the contenders at once, and count CPU seconds",
    )
    parser.add_argument("--output", type=Path, help="keep the prepared runs in this folder for the next time")
    options = parser.parse_args()
    header = ("", "tokens/s", "× Trainer", "system time", "peak GB", "of Trainer")
    header += ("planned GB", "of matmul peak", "bytes/s")
    with tempfile.TemporaryDirectory() as scratch:
        print_table(header, list(measure(options, options.output or Path(scratch))))
