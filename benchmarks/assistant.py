"""Whether recipes/kannada-assistant.yaml gives an assistant that replies in Kannada, quantised and in Ollama.

    python -m benchmarks.assistant CORPUS_DIR WORK_DIR [--trials NAME ...] [key=value ...]

llama.cpp and Ollama must be on PATH. The prompts are model-written. To choose a setting, give
other `--prompts`. Results are stored in WORK_DIR, so a stopped benchmark resumes.
"""

import json
import shutil
from argparse import ArgumentParser
from pathlib import Path

import adapt
from adapt import tokenizer
from adapt.console import print_table
from adapt.corpus import Corpus
from adapt.data.chat_template import asking
from adapt.evaluation.assistant import loops
from adapt.evaluation.instructions import INSTRUCTIONS, follows
from adapt.evaluation.language import LanguageCheck
from adapt.release.export import export
from adapt.release.gguf import pre_tokenizer_name
from adapt.release.llama_cpp import LlamaCpp
from adapt.release.modelfile import write_modelfile
from adapt.runs.folder import RunFolder
from adapt.runs.relocation import locate_model
from benchmarks.processes import alone, cached
from tests.ollama_server import Ollama
from tests.projects import ROOT

RECIPE = ROOT / "recipes" / "kannada-assistant.yaml"
QUANTIZATION = "q4_k_m"
REPLY_TOKENS, INSTRUCTION_TOKENS = 128, 48
TRIALS = {
    "instruct-base": ["model.base={instruct}"],
    "sibling": ["model.base={base}", "model.instruct={instruct}"],
    "instruct-base-no-chat": ["model.base={instruct}", "data.synthetic_chat=false"],
    "sibling-no-chat": ["model.base={base}", "model.instruct={instruct}", "data.synthetic_chat=false"],
    "source": None,  # The instruction-tuned model as it comes, quantised alike.
}


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("overrides", nargs="*", default=[])
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--instruct", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=Path, default=Path(__file__).with_name("kannada_prompts.txt"))
    options = parser.parse_intermixed_args()
    work, prompts = options.work.resolve(), options.prompts.read_text("utf-8").splitlines()
    shared = [*data_overrides(options.corpus.resolve()), *options.overrides]

    first = RunFolder(work / "instruct-base")
    if not first.corpus.exists():
        adapt.run(RECIPE, *shared, f"model.base={options.instruct}", f"output={first.root}", until="corpus")
    language = LanguageCheck.of(Corpus(first.corpus).held_out("target", 100_000))

    rows = []
    for name in options.trials:
        exported = work / f"{name}-gguf"
        if not exported.exists() and TRIALS[name]:
            overrides = [override.format(**vars(options)) for override in TRIALS[name]]
            alone(train_and_export, work / name, [*shared, *overrides], exported)
        elif not exported.exists():
            alone(export_source, options.instruct, exported)
        found = cached(work / f"{name}-{options.prompts.stem}.json", ask, exported, prompts)
        texts = [reply["text"] for reply in found["replies"]]
        counts = (
            sum(map(language.accepts, texts)),
            sum(reply["stopped"] for reply in found["replies"]),
            sum(map(loops, texts)),
        )
        followed = sum(map(follows, INSTRUCTIONS, found["instructions"]))
        rows.append([name, *(f"{n} of {len(prompts)}" for n in counts), f"{followed} of {len(INSTRUCTIONS)}"])
        print(name, *(f"  {q}\n    {a!r}" for q, a in zip(prompts[:10], texts, strict=False)), sep="\n")
    print_table(["trial", "in Kannada", "stop", "loop", "English instructions"], rows)


def data_overrides(corpora):
    data = {"target": [f"{corpora}/kan_*.txt.gz"], "replay": [f"{corpora}/eng_*.txt.gz"]}
    for key, kind in (("parallel", "parallel"), ("dictionary", "dict")):
        files = sorted(corpora.glob(f"bilingual/{kind}_*.eng-kan.tsv.gz"))
        data[key] = [{"path": str(path), "source": 1} for path in files]
    return [f"data.{key}={json.dumps(sources)}" for key, sources in data.items()]


def train_and_export(run, overrides, exported):
    adapt.run(RECIPE, *overrides, f"output={run}", until="training")
    return export(run, None, exported, gguf=True, quantize=QUANTIZATION)


def export_source(name, exported):
    tools, model, whole = LlamaCpp.find(quantizes=True), locate_model(name), exported.with_suffix(".gguf")
    tools.convert(model, pre_tokenizer_name(tokenizer.load(model), []), whole, "--model-name=source")
    exported.mkdir()
    tools.quantize(whole, QUANTIZATION, exported / whole.name)
    write_modelfile(model, exported / whole.name)
    whole.unlink()


def ask(exported, prompts):
    """The prompts are sampled as `ollama run` does, and the instructions are answered greedily."""
    with Ollama(shutil.which("ollama"), exported.parent).serving() as ollama:
        ollama.create(exported)
        replies = [ollama.chat(asking(text), REPLY_TOKENS, {"seed": n}) for n, text in enumerate(prompts)]
        obeyed = [ollama.chat(asking(text), INSTRUCTION_TOKENS) for text in INSTRUCTIONS]
    return {
        "replies": [
            {"text": reply["message"]["content"], "stopped": reply.get("done_reason") == "stop"}
            for reply in replies
        ],
        "instructions": [reply["message"]["content"] for reply in obeyed],
    }


if __name__ == "__main__":
    main()
