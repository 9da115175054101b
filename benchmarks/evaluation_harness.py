"""Bits per byte and multiple-choice accuracy, by adapt and by lm-evaluation-harness, on the same files.

    python -m benchmarks.evaluation_harness CORPUS_DIR MODEL --harness PYTHON

PYTHON is that of an environment with `lm-eval[hf]`. Both run in fp32, and both begin with the start token.
"""

import json
import os
import subprocess
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from adapt import corpus
from adapt.console import print_table
from adapt.evaluation.evaluate import SavedModel, compare_models
from adapt.evaluation.inference import Setting
from adapt.evaluation.tasks import load_task
from adapt.files import Json, read_json
from adapt.recipe import Source, Task
from adapt.runs.relocation import locate_model
from adapt.tokenizer import load

WINDOW = 256
COPA = "{{ premise }} {{ 'ಏಕೆಂದರೆ' if question == 'cause' else 'ಆದ್ದರಿಂದ' }}"
SIB = "{{ text }}\nTopic:"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("model", type=locate_model)
    parser.add_argument("--harness", required=True, metavar="PYTHON")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        files = write_subsets(options.corpus / "eval", Path(scratch))
        ours = by_adapt(options.model, files)
        theirs = by_harness(options.harness, options.model, files, Path(scratch))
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


if __name__ == "__main__":
    main()
