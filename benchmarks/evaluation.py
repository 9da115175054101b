"""Evaluation: agreement with lm-evaluation-harness, generation speed, and cost.

python -m benchmarks.evaluation {harness,generation,cost} CORPUS_DIR MODEL ...
"""

import json
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import yaml

from adapt import corpus
from adapt.console import print_table
from adapt.evaluation.evaluate import SavedModel, compare_models
from adapt.evaluation.generation import measure_generation
from adapt.evaluation.summary import print_report
from adapt.evaluation.tasks import load_task
from adapt.files import Json, read_json
from adapt.model.inference import LoadedModel, Setting
from adapt.recipe import Evaluation, Source, Task
from adapt.runs.relocation import locate_model
from adapt.tokenizer import load
from benchmarks.processes import Commands

WINDOW = 256
COPA = "{{ premise }} {{ 'ಏಕೆಂದರೆ' if question == 'cause' else 'ಆದ್ದರಿಂದ' }}"
SIB = "{{ text }}\nTopic:"


def harness(corpora: Path, model: Path, python: str) -> None:
    """Score the same files with adapt and with lm-evaluation-harness, in fp32 and with the start token."""
    with TemporaryDirectory() as scratch:
        files = write_subsets(corpora / "eval", Path(scratch))
        ours = by_adapt(model, files)
        theirs = by_harness(python, model, files, Path(scratch))
    rows = [
        [
            name,
            str(len(files[name][1])),
            f"{score:.5f}",
            f"{theirs[name]:.5f}",
            f"{score / theirs[name] - 1:+.3%}",
        ]
        for name, score in ours.items()
    ]
    print_table(["set", "rows", "adapt", "lm-evaluation-harness", "difference"], rows)


def write_subsets(folder: Path, scratch: Path) -> dict[str, tuple[Path, list[Json]]]:
    def lines(name: str) -> list[str]:
        return list(corpus.read_documents(Source(path=folder / name)))

    def rows(name: str) -> list[Json]:
        return [record for _, record in corpus.read_records(Source(path=folder / name))]

    kannada = lines("flores200_dev.kan.txt")
    subsets = {
        "flores_kannada": [{"text": text} for text in kannada[::40]],
        "flores_english": [{"text": text} for text in lines("flores200_dev.eng.txt")[::40]],
        "longer_than_the_window": [{"text": " ".join(kannada[:15])}],
        "indiccopa": rows("indiccopa_test.kan.jsonl")[:60],
        "sib200": rows("sib200_test.kan.tsv")[::10],
    }
    for name, records in subsets.items():
        (scratch / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    return {name: (scratch / f"{name}.jsonl", records) for name, records in subsets.items()}


def by_adapt(model: Path, files: dict[str, tuple[Path, list[Json]]]) -> dict[str, float]:
    tasks = {
        "indiccopa": {
            "type": "multiple_choice",
            "prompt": COPA,
            "choices": ["{{ choice1 }}", "{{ choice2 }}"],
            "answer": "label",
        },
        "sib200": {"type": "classification", "prompt": SIB, "answer": "category"},
    }
    loaded = [load_task(Task(name=name, data=str(files[name][0]), **keys), 0) for name, keys in tasks.items()]
    texts = {name: [row["text"] for row in rows] for name, (_, rows) in files.items() if name not in tasks}
    found = compare_models(
        {"model": SavedModel(model, WINDOW)}, Setting.choose("fp32"), texts=texts, tasks=loaded
    )
    return {name: sides["model"]["bits_per_byte"] for name, sides in found["sets"].items()} | {
        name: sides["model"]["score"] for name, sides in found["tasks"].items()
    }


def by_harness(python: str, model: Path, files: dict[str, tuple[Path, list[Json]]], scratch: Path) -> Json:
    tokenizer = load(model)
    # The harness leaves the start token of a prompt to the tokenizer, which may add none.
    start = tokenizer.missing_start
    text = {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{ text }}",
        "metric_list": [{"metric": "bits_per_byte"}],
    }
    choice = {"output_type": "multiple_choice", "metric_list": [{"metric": "acc"}]}
    topics = sorted({row["category"] for row in files["sib200"][1]})
    tasks = {
        "indiccopa": choice
        | {
            "doc_to_text": start + COPA,
            "doc_to_choice": "{{ [choice1, choice2] }}",
            "doc_to_target": "{{ label }}",
        },
        "sib200": choice | {"doc_to_text": start + SIB, "doc_to_choice": topics, "doc_to_target": "category"},
    }
    for name, (path, _) in files.items():
        data = {"dataset_path": "json", "dataset_kwargs": {"data_files": str(path)}, "test_split": "train"}
        (scratch / f"{name}.yaml").write_text(yaml.safe_dump({"task": name, **data, **tasks.get(name, text)}))
    settings = f"pretrained={model},dtype=float32,max_length={WINDOW},add_bos_token=False"
    command = [
        python,
        "-m",
        "lm_eval",
        "--model_args",
        settings,
        "--batch_size",
        "8",
        "--output_path",
        scratch,
    ]
    command += [
        "--device",
        str(Setting.choose().device),
        "--tasks",
        *(scratch / f"{name}.yaml" for name in files),
    ]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(scratch), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    subprocess.run(command, env=os.environ | offline, check=True, stdout=subprocess.DEVNULL)
    results = read_json(next(scratch.rglob("results_*.json")))["results"]
    return {name: results[name]["acc,none" if name in tasks else "bits_per_byte,none"] for name in files}


def generation(corpora: Path, model: Path, base: Path, precision: str) -> None:
    """Measure how many characters of Kannada a model and its base write per second."""
    documents = list(corpus.read_documents(Source(path=corpora / "eval" / "flores200_dev.kan.txt")))
    setting = Setting.choose(precision)
    found = {
        side: measure_generation(LoadedModel.load(folder, setting), documents, 16)
        for side, folder in (("base", base), ("result", model))
    }
    print_report({"sets": {}, "generation": found})
    before, after = (each["characters_per_second"] for each in found.values())
    if not (before and after):
        raise SystemExit(
            "A model wrote no continuation that stays in Kannada, so it has no speed to compare."
        )
    print(f"\nThe result writes {after / before:.1f} times as fast, on {torch.get_num_threads()} threads.")


def cost(corpora: Path, model: Path, base: Path, limit: str) -> None:
    """Time a run's evaluation in fp32, first without and then with the base's scores cached."""
    paths = {code: corpora / "eval" / f"flores200_dev.{code}.txt" for code in ("kan", "eng")}
    texts = {
        code: list(corpus.read_documents(Source(path=path, limit=limit))) for code, path in paths.items()
    }
    with TemporaryDirectory() as cache:
        sides = {
            "base": SavedModel(base, 2048, Path(cache)),
            "result": SavedModel(model, 2048),
        }
        for occasion in ("At first", "Again"):
            began = time.perf_counter()
            compare_models(sides, Setting.choose("fp32"), texts=texts, samples=Evaluation().samples)
            print(f"{occasion}: {time.perf_counter() - began:.0f} s on {torch.get_num_threads()} threads")


def main() -> None:
    commands = Commands(__doc__)
    parsers = {
        function: commands.add(function.__name__, function, "corpora")
        for function in (harness, generation, cost)
    }
    for parser in parsers.values():
        parser.add_argument("model", type=locate_model)
    for function in (generation, cost):
        parsers[function].add_argument("--base", type=locate_model, default="HuggingFaceTB/SmolLM2-135M")
    parsers[harness].add_argument("--python", required=True, help="of an environment with lm-eval[hf]")
    parsers[generation].add_argument("--precision", default="auto")
    parsers[cost].add_argument("--limit", default="4KB", help="as `evaluation.held_out_limit`")
    commands.run()


if __name__ == "__main__":
    main()
