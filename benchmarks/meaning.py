"""How much of a language a small model understands from a dictionary and translations, beside the controls.

    python -m benchmarks.meaning CORPUS_DIR WORK_DIR [--trials NAME ...] [--tokens 0 100000]

Accuracy is zero-shot on SIB-200's `test`, and bits per byte are on every twelfth line of FLORES `dev`.
Results are stored in WORK_DIR, so a stopped benchmark resumes, and several processes can share the trials.
"""

import gzip
import json
import random
import time
from argparse import ArgumentParser
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import adapt
from adapt.console import print_table
from adapt.evaluation.benchmarks import load_benchmark
from adapt.evaluation.likelihood import bits_and_bytes, choose_answers
from adapt.hub import PinnedHub
from adapt.model.inference import LoadedModel, Setting
from adapt.recipe import Task
from adapt.runs.folder import RunFolder
from adapt.runs.steps import step_record
from benchmarks.processes import cached

BASE = "HuggingFaceTB/SmolLM2-135M"


@dataclass(frozen=True)
class Trial:
    language: str = "kan"
    base: str = BASE
    pairs: bool | int = True
    """All of them, none, or so many drawn at random."""
    dictionary: bool = True
    as_text: bool = False
    """The pairs are lines of target text, as a tool that knows nothing of them would be given them."""


TRIALS = {
    "kannada": Trial(),
    "no-bilingual-data": Trial(pairs=False, dictionary=False),
    "pairs-as-text": Trial(dictionary=False, as_text=True),
    "dictionary-alone": Trial(pairs=False),
    "3000-pairs-alone": Trial(pairs=3000, dictionary=False),
    "hindi": Trial("hin"),
    "kinyarwanda": Trial("kin"),
    "kannada-360M": Trial(base="HuggingFaceTB/SmolLM2-360M"),
    "spanish": Trial("spa", pairs=False),
    "spanish-no-dictionary": Trial("spa", pairs=False, dictionary=False),
}


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--tokens", nargs="+", type=int, default=[0, 100_000])
    options = parser.parse_args()
    corpora, work = options.corpus.resolve(), options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)

    rows = []
    for name in options.trials:
        trial = TRIALS[name]
        base = cached(work / f"{Path(trial.base).name}.json", score_base, corpora, trial.base)
        for tokens in options.tokens:
            found = cached(work / f"{name}-{tokens}.json", measure, corpora, work / name, trial, tokens)
            accuracies = (f"{found[key]:.1%}" for key in ("centred", "raw"))
            costs = f"{found['bits']:.3f}", f"{found['english'] / base - 1:+.1%}", f"{found['seconds']:.0f}"
            rows.append([name, f"{tokens:,}", found["init"], *accuracies, *costs])
    print_table(["trial", "tokens", "init", "centred", "raw", "bits per byte", "English", "seconds"], rows)


def measure(corpora, work, trial, tokens):
    """`seconds` are those of the steps that were not yet done, from the finished tokenizer on."""
    # The budget does not change the initial embeddings, so the trials of 0 and 100,000 tokens share a run.
    budget = max(tokens, 100_000)
    folder = RunFolder(work / str(budget))
    recipe = write_recipe(corpora, work, trial), f"output={folder.root}", f"training.tokens={budget}"
    adapt.run(*recipe, until="tokenizer")
    started = time.process_time()
    adapt.run(*recipe, until="training" if tokens else "embeddings")
    seconds = time.process_time() - started

    found = score(corpora, folder.model if tokens else folder.initial, trial.language)
    return found | {"init": step_record(folder.initial)["summary"]["init"], "seconds": seconds}


def score(corpora, model, language):
    test = corpora / f"eval/sib200_test.{language}.tsv"
    task = load_benchmark(Task(name="sib200", data=str(test)), seed=0)
    chosen = choose_answers(LoadedModel.load(model, Setting.choose()), task, "SIB-200", reuse_prompt=False)
    return {
        "centred": np.equal(chosen["answers"], task.answers).mean(),
        "raw": np.equal(chosen["raw"], task.answers).mean(),
        "bits": bits_per_byte(model, flores(corpora, language)),
        "english": bits_per_byte(model, flores(corpora, "eng")),
    }


def score_base(corpora, base):
    return bits_per_byte(PinnedHub().fetch_model(base, weights=True), flores(corpora, "eng"))


def bits_per_byte(model, texts):
    """Score each text on its own, after the start token."""
    pairs = bits_and_bytes(LoadedModel.load(model, Setting.choose()), texts, 2048, "Scoring")
    bits, size = map(sum, zip(*pairs, strict=True))
    return bits / size


def flores(corpora, language, every=12):
    return (corpora / f"eval/flores200_dev.{language}.txt").read_text("utf-8").splitlines()[::every]


def write_recipe(corpora, work, trial):
    work.mkdir(exist_ok=True)
    language = trial.language
    pairs, dictionaries = (
        sorted(corpora.glob(f"bilingual/{kind}_*.eng-{language}.tsv.gz")) for kind in ("parallel", "dict")
    )
    data = {"target": [f"{corpora}/{language}_*.txt.gz"], "replay": f"{corpora}/eng_*.txt.gz"}
    lines = [line for path in pairs for line in gzip.decompress(path.read_bytes()).splitlines()]
    if trial.as_text:
        (work / "pairs.txt").write_bytes(b"\n".join(line.replace(b"\t", b" ") for line in lines))
        data["target"].append("pairs.txt")
    elif trial.pairs is True:
        data["parallel"] = [{"path": str(path), "source": 1} for path in pairs]
    elif trial.pairs:
        (work / "pairs.tsv").write_bytes(b"\n".join(random.Random(0).sample(lines, trial.pairs)))
        data["parallel"] = [{"path": "pairs.tsv", "source": 1}]
    if trial.dictionary and not (dictionaries or trial.pairs):
        raise SystemExit(
            f"`{work.name}` needs a dictionary, {corpora}/bilingual/dict_*.eng-{language}.tsv.gz."
        )
    if trial.dictionary and dictionaries:
        data["dictionary"] = [{"path": str(path), "source": 1} for path in dictionaries]
    recipe = {"name": work.name, "language": language, "model": {"base": trial.base}, "data": data}
    path = work / "recipe.yaml"
    path.write_text(json.dumps(recipe))
    return path


if __name__ == "__main__":
    main()
