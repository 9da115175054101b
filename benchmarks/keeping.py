"""What a base that knows the language keeps of it, with default settings and with 4,000 new tokens.

    python -m benchmarks.keeping CORPUS_DIR WORK_DIR [--languages spa rus] [--tokens 0 100000] [--base NAME]
                                                     [--trials default extend]

`default` leaves the number of new tokens to the run. `extend` is compared with `method: keep` at equal
compute. The measures are those of `benchmarks.meaning`. Results are stored in WORK_DIR, so a stopped
benchmark resumes, and several processes can share the languages.
"""

import json
import time
from argparse import ArgumentParser
from pathlib import Path

import torch

import adapt
from adapt import tokenizer
from adapt.console import print_table
from adapt.hub import PinnedHub
from adapt.model.inference import LoadedModel, Setting
from adapt.runs.folder import RunFolder
from adapt.runs.steps import step_record
from benchmarks.meaning import BASE, flores, score
from benchmarks.processes import cached

OVERRIDES = {
    "default": (),
    "extend": ("tokenizer.new_tokens=4000",),
    # A sequence then holds about as much text as with new tokens.
    "keep": ("tokenizer.method=keep", "training.sequence_length=128"),
}
TRIALS = ["default", "extend"]
WRITTEN_TOKENS = 32


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--languages", nargs="+", default=["spa", "rus"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[0, 100_000])
    parser.add_argument("--base", default=BASE)
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=TRIALS)
    options = parser.parse_args()

    rows = []
    for language in options.languages:
        work = options.work.resolve() / Path(options.base).name / language
        work.mkdir(parents=True, exist_ok=True)
        trials = dict(
            run_trials(options.corpus.resolve(), work, options.base, language, options.trials, options.tokens)
        )
        base = trials["base"]
        for name, found in trials.items():
            rows.append(
                [
                    language,
                    name,
                    *(f"{found[key]:.1%}" for key in ("centred", "raw")),
                    f"{found['bits']:.3f} ({found['bits'] / base['bits'] - 1:+.1%})",
                    f"{found['english'] / base['english'] - 1:+.1%}",
                    f"{found['speed']:.2f}",
                    f"{found['seconds']:.0f}",
                ]
            )
    print_table(["", "", "centred", "raw", "bits per byte", "English", "writing speed", "seconds"], rows)


def run_trials(corpora, work, base, language, trials, budgets):
    """Yield each trial's name and results. `seconds` are of the CPU, for initialising and training."""
    data = {"target": f"{corpora}/{language}_*.txt.gz", "replay": f"{corpora}/eng_*.txt.gz"}
    recipe = {"name": language, "language": language, "model": {"base": base}, "data": data}
    (work / "recipe.yaml").write_text(json.dumps(recipe))
    setting = corpora, work, base, language

    yield "base", cached(work / "base.json", measure_base, corpora, base, language)
    if "default" in trials:
        yield from default_trials(setting, work, budgets)
    if "extend" in trials:
        yield from extend_trials(setting, work, budgets)


def default_trials(setting, work, budgets):
    for tokens in budgets:
        budget, until = (tokens, "training") if tokens else (100_000, "embeddings")
        found = cached(work / f"default-{tokens}.json", measure, *setting, "default", budget, until)
        yield f"default ({found['new_tokens']:,} new tokens), {tokens:,} tokens", found


def extend_trials(setting, work, budgets):
    # No budget changes how the embeddings start, so this run's are also the first trained one's.
    start = cached(work / "extend-0.json", measure, *setting, "extend", 100_000, "embeddings")
    yield f"`{start['init']}`, untrained", start
    for tokens in filter(None, budgets):
        trained = cached(work / f"extend-{tokens}.json", measure, *setting, "extend", tokens, "training")
        seconds = start["seconds"] + trained["seconds"]
        yield f"{tokens:,} tokens", trained | {"seconds": seconds}
        equal = int(round(tokens * seconds / trained["seconds"], -3))
        yield (
            f"`keep`, {equal:,}",
            cached(work / f"keep-{tokens}.json", measure, *setting, "keep", equal, "training"),
        )


def measure_base(corpora, base, language):
    return score(corpora, PinnedHub().fetch_model(base, weights=True), language) | {"speed": 1, "seconds": 0}


def measure(corpora, work, base, language, trial, tokens, until):
    """Only the last step is timed."""
    folder = RunFolder(work / f"{trial}-{tokens}")
    recipe = work / "recipe.yaml", *OVERRIDES[trial], f"output={folder.root}", f"training.tokens={tokens}"
    adapt.run(*recipe, until="embeddings" if until == "training" else "tokenizer")
    started = time.process_time()
    adapt.run(*recipe, until=until)
    seconds = time.process_time() - started

    model = folder.model if until == "training" else folder.initial
    models = model, PinnedHub().fetch_model(base, weights=True)
    initial = step_record(folder.initial)["summary"]
    return score(corpora, model, language) | {
        "init": initial["init"],
        "new_tokens": initial["new_rows"],
        "choice": step_record(folder.tokenizer)["summary"]["choice"],
        "speed": relative_speed(*models, flores(corpora, language)) if initial["new_rows"] else 1,
        "seconds": seconds,
    }


def relative_speed(model, base, texts):
    """How much faster the model would write these texts: its tokens for them, by the time that one takes."""
    loaded = {folder: LoadedModel.load(folder, Setting.choose()).model for folder in (model, base)}
    seconds = {folder: [] for folder in loaded}
    for _ in range(3):
        for folder, writer in loaded.items():
            started = time.process_time()
            prompt = torch.zeros((1, 1), dtype=torch.long, device=writer.device)
            writer.generate(prompt, min_new_tokens=WRITTEN_TOKENS, max_new_tokens=WRITTEN_TOKENS)
            seconds[folder].append(time.process_time() - started)
    ours, theirs = (min(seconds[f]) * sum(map(len, tokenizer.load(f).encode(texts))) for f in loaded)
    return theirs / ours


if __name__ == "__main__":
    main()
