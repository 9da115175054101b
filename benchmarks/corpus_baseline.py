"""The baseline of `corpus speed`: a plain `datasets` script that cleans, filters, counts and splits.

It is given batches, every core and the same fast libraries as `adapt`. It skips the warnings, the check
for mixed spellings, the second de-duplication and the cutting of long documents.
"""

import json
import os
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import ahocorasick_rs
import numpy as np
import regex
import yaml
from datasets import load_dataset, load_from_disk
from xxhash import xxh3_64_intdigest

PARALLEL = {"batched": True, "num_proc": len(os.sched_getaffinity(0))}
OWN = {"kan": regex.compile(r"\p{Kannada}+"), "kin": regex.compile(r"\p{Latin}+")}
LETTERS = regex.compile(r"[\p{L}\p{M}]+")


@cache
def eval_lines(path: str) -> "ahocorasick_rs.AhoCorasick":
    return ahocorasick_rs.AhoCorasick(Path(path).read_text(encoding="utf-8").splitlines())


def digest(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) >> 1


def add_hashes(texts: list[str]) -> dict[str, list]:
    lines = [list({digest(line) for line in text.split("\n")}) if "\n" in text else [] for text in texts]
    return {"hash": list(map(digest, texts)), "lines": lines}


def clean(texts: list[str], boilerplate: set[int], eval_file: str, language: str) -> dict[str, list]:
    cleaned = []
    for text in texts:
        if boilerplate:
            text = "\n".join(line for line in text.split("\n") if digest(line) not in boilerplate)
        for line in eval_lines(eval_file).find_matches_as_strings(text):
            text = text.replace(line, "")
        cleaned.append(text)
    return {
        "text": cleaned,
        "characters": list(map(len, cleaned)),
        "bytes": [len(text.encode()) for text in cleaned],
        "words": [len(text.split()) for text in cleaned],
        "own": [sum(map(len, OWN[language].findall(text))) for text in cleaned],
        "letters": [sum(map(len, LETTERS.findall(text))) for text in cleaned],
    }


def passes(characters: list[int], own: list[int], letters: list[int], data: dict) -> np.ndarray:
    long_enough = np.array(characters) >= data["min_characters"]
    return long_enough & (np.array(own) >= data["min_script_share"] * np.array(letters))


def on_side(hashes: list[int], side: str) -> np.ndarray:
    return (np.array(hashes) < 0.05 * 2**63) == (side == "held_out")


def main(recipe: dict, folder: Path) -> None:
    data = recipe["data"]
    loader = "json" if data["target"].endswith("jsonl") else "text"
    dataset = load_dataset(loader, data_files=data["target"], split="train")
    dataset = dataset.map(add_hashes, input_columns="text", **PARALLEL)
    first = np.sort(np.unique(dataset.data["hash"].to_numpy(), return_index=True)[1])
    counts = Counter(dataset.data["lines"].take(first).combine_chunks().flatten().to_pylist())
    settings = {
        "boilerplate": {line for line, times in counts.items() if times >= 10},
        "eval_file": data["eval"]["flores"],
        "language": recipe["language"],
    }
    dataset = dataset.remove_columns("lines").select(first)
    dataset = dataset.map(clean, input_columns="text", fn_kwargs=settings, **PARALLEL)
    measures = ["characters", "own", "letters"]
    dataset = dataset.filter(passes, input_columns=measures, fn_kwargs={"data": data}, **PARALLEL)
    statistics = {}
    for side in ("train", "held_out"):
        part = dataset.filter(on_side, input_columns="hash", fn_kwargs={"side": side}, **PARALLEL)
        part.save_to_disk(folder / side)
        saved = load_from_disk(folder / side).data
        statistics[side] = {unit: int(saved[unit].to_numpy().sum()) for unit in ("bytes", "words", "own")}
    (folder / "statistics.json").write_text(json.dumps({"target": statistics}))


if __name__ == "__main__":
    main(yaml.safe_load(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2]))
