"""Three checks on the defaults, with SmolLM2-135M. None reads FLORES.

    python -m benchmarks.quality_helps CORPUS_DIR WORK_DIR {fading,replay,instruct}... [--instruct MODEL]

fading: the graft and the soft targets step aside for a base that is better than the n-grams.
replay: text that the base writes stands in for replay text.
instruct: a grafted model answers once it has its sibling's chat vector.
"""

import json
from argparse import ArgumentParser
from pathlib import Path

import adapt
from adapt.console import print_table
from adapt.corpus import Corpus
from adapt.evaluation.talk import generate
from adapt.hub import PinnedHub
from adapt.runs.folder import RunFolder
from adapt.runs.steps import step_record
from benchmarks.quality_trials import BASE, Bench, bits_per_byte

TOKENS = 15_000
# Model-written, and of another kind than any replay text.
ENGLISH = (Path(__file__).parents[1] / "recipes/quickstart/english.txt").read_text("utf-8").splitlines()
QUESTIONS = (
    "What is the capital of France?",
    "Why is the sky blue? Answer briefly.",
    "ಕರ್ನಾಟಕದ ರಾಜಧಾನಿ ಯಾವುದು?",
)


def main():
    checks = {"fading": fading, "replay": replay, "instruct": instruct}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("checks", nargs="+", choices=checks)
    parser.add_argument("--instruct", default=f"{BASE}-Instruct", metavar="MODEL")
    options = parser.parse_args()
    for name in options.checks:
        checks[name](Bench(options.corpus, options.work), options)


def fading(bench, _):
    speeches = (
        "language=eng",
        f"data.target={bench.corpora}/eng_state_union.txt.gz",
        f"data.replay={bench.corpora}/eng_onestop.txt.gz",
        "tokenizer.new_tokens=200",
    )
    plain = ("embeddings.init=subword_mean", "training.soft_targets=false")
    rows = []
    for name, overrides in (("defaults", ()), ("no counts", plain)):
        folder = trained(bench, name, *speeches, *overrides)
        softness = max(json.loads(line)["softness"] for line in folder.metrics.read_text().splitlines())
        init = step_record(folder.initial)["summary"]["init"]
        rows.append([name, init, f"{softness:.2f}", *scores(folder.model, folder)])
    rows.append(["the base", "", "", *scores(PinnedHub().fetch_model(BASE, weights=True), folder)])
    print_table(["run", "init", "most softness", "held-out speeches", "other English"], rows)


def replay(bench, _):
    kinds = {"none": ("data.replay=[]", "data.replay_share=0"), "written": ("data.replay=[]",), "given": ()}
    folders = {name: trained(bench, name, *overrides) for name, overrides in kinds.items()}
    rows = [[name, *scores(folder.model, folder)] for name, folder in folders.items()]
    rows.append(["the base", *scores(PinnedHub().fetch_model(BASE, weights=True), folders["given"])])
    print_table(["replay text", "held-out Kannada", "English"], rows)


def instruct(bench, options):
    folder = trained(bench, "given", f"model.instruct={options.instruct}")
    print_table(["held-out Kannada", "English"], [scores(folder.model, folder)])
    for question in QUESTIONS:
        turns = [{"role": "user", "content": question}]
        print(question, "->", generate(folder.model, turns, tokens=60, temperature=0, seed=0))


def trained(bench, name, *overrides):
    folder = RunFolder(bench.work / f"helps-{name}".replace(" ", "_"))
    budget = f"training.tokens={TOKENS}"
    adapt.run(bench.recipe("kan"), budget, *overrides, f"output={folder.root}", until="training")
    return folder


def scores(model, folder):
    """The start of each document, so that a little text holds many."""
    held_out = Corpus(folder.corpus).held_out("target")[:50]
    length = 10_000 // len(held_out)
    samples = [text[:length] for text in held_out], ENGLISH[:40]
    return [f"{bits_per_byte(model, texts):.3f}" for texts in samples]


if __name__ == "__main__":
    main()
