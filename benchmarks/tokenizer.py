"""Extending tokenizers: compression, speed, and agreement with llama.cpp.

    python -m benchmarks.tokenizer {kannada,compression,speed,gguf} CORPUS_DIR WORK_DIR

CORPUS_DIR holds `<lang>_*.txt.gz` to learn from, and `eval/flores200_dev.<lang>.txt` to score on.
"""

import gzip
import io
import json
import random
import resource
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from typing import Any

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

import adapt
from adapt import tokenizer
from adapt.console import print_table
from adapt.files import Json, write_json
from adapt.hub import PinnedHub
from adapt.recipe import TokenizerSettings
from adapt.release.llama_cpp import LlamaCpp
from adapt.release.stand_in import changed_share
from adapt.tokenizer.metrics import count_changed
from adapt.tokenizer.sample import passages_of
from benchmarks.processes import Commands, alone
from tests import real_tokenizers

OTHERS = ("eng", "hin", "tha")
EXTEND = {"new_tokens": 16_000}

LANGUAGES = ("asm", "hin", "khm", "tha", "mya", "kin")
COMPRESSION_SIZE = 8000
# By default SentencePiece rewrites text, and spends one token on a whole run of unknown characters.
LOSSLESS = {"byte_fallback": True, "normalization_rule_name": "identity"}

SPEED_SIZE = 16_000
RUNS = 3

TARGETS = {"kan": "kan_wikipedia.txt.gz", "tha": "tha_thaigov.txt.gz"}


def training_text(corpora: Path, language: str) -> list[str]:
    files = sorted(corpora.glob(f"{language}_*.txt.gz"))
    return [
        line for file in files for line in gzip.decompress(file.read_bytes()).decode().split("\n") if line
    ]


def flores(corpora: Path, language: str) -> list[str]:
    return (corpora / "eval" / f"flores200_dev.{language}.txt").read_text("utf-8").splitlines()


def llama3(work: Path) -> Path:
    folder = real_tokenizers.llama3(work / "llama3")
    write_json(folder / "config.json", {"model_type": "llama"})
    return folder


def build(
    corpora: Path,
    work: Path,
    base: Path | None,
    documents: Callable[[], Iterable[str]],
    language: str,
    **keys: object,
) -> tuple[Path, Json]:
    """Run the whole tokenizer step. FLORES is used only in its report."""
    folder = Path(mkdtemp(dir=work))
    settings = TokenizerSettings.model_validate(keys)
    texts = {"held_out": flores(corpora, language), "other": flores(corpora, "eng")}
    return folder, tokenizer.build(settings, base=base, documents=documents, seed=0, folder=folder, **texts)


def sentencepiece_bpe(documents: Sequence[str], vocab_size: int, **options: Any) -> SentencePieceProcessor:
    """Train the baseline. Long lines are split, or SentencePiece would skip them."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(passage for document in documents for passage in passages_of(document)),
        model_writer=model,
        model_type="bpe",
        vocab_size=vocab_size,
        minloglevel=2,
        **options,
    )
    return SentencePieceProcessor(model_proto=model.getvalue())


def kannada(corpora: Path, work: Path) -> None:
    """Add 16,000 Kannada tokens to each base with each method, and count changes in other languages."""
    llama = llama3(work)
    as_qwen2 = real_tokenizers.llama3(work / "qwen2")
    write_json(as_qwen2 / "config.json", {"model_type": "qwen2"})
    cases = {
        "Llama 3": (llama, EXTEND),
        "Llama 3, default size": (llama, {}),
        "Llama 3, splitter: base": (llama, EXTEND | {"splitter": "base"}),
        "Llama 3, splitter: llama.cpp": (llama, EXTEND | {"splitter": "llama.cpp"}),
        "Llama 3, add_tokens": (llama, {"method": "add_tokens", "vocab_size": 16_000}),
        "Llama 3 in a qwen2 model": (as_qwen2, EXTEND),
        "Llama 3 in a qwen2 model, add_tokens": (as_qwen2, {"method": "add_tokens", "vocab_size": 16_000}),
        "Llama 4": (real_tokenizers.llama4(work / "llama4"), EXTEND),
        "Tekken": (real_tokenizers.tekken(work / "tekken"), EXTEND),
        "Mistral 7B": (real_tokenizers.mistral(work / "mistral"), EXTEND),
        "SmolLM2": (PinnedHub().fetch_model("HuggingFaceTB/SmolLM2-135M", weights=False), EXTEND),
        "GPT-2": (PinnedHub().fetch_model("openai-community/gpt2", weights=False), EXTEND),
    }
    text = training_text(corpora, "kan")
    rows = []
    for name, (base, keys) in cases.items():
        folder, summary = build(corpora, work, base, lambda: text, "kan", **keys)
        # Under qwen2, the base that users get is the one that transformers rebuilds.
        kept, _ = build(corpora, work, base, list, "kan", method="keep") if base == as_qwen2 else (base, None)
        before, after = tokenizer.load(kept), tokenizer.load(folder)
        others = (flores(corpora, language) for language in OTHERS)
        changed = (count_changed(before.encode(lines), after.encode(lines)) for lines in others)
        costs = (f"{summary[side]['tokens_per_word']:.2f}" for side in ("base", "result"))
        faults = (summary["unreachable"], summary["result"]["round_trips"]["lost"], *changed)
        rows.append([name, f"{summary['new_tokens']:,}", *costs, *map(str, faults)])
    header = ["Base", "New", "Tokens per word", "After", "Unreachable", "Lost"]
    print_table(header + [f"Changed: {language}" for language in OTHERS], rows)


def against_sentencepiece(corpora: Path, work: Path, base: Path, language: str) -> list[str]:
    text = training_text(corpora, language)
    _, summary = build(corpora, work, base, lambda: text, language, new_tokens=COMPRESSION_SIZE)
    tokens, drift = summary["result"]["tokens"], summary["drift"]
    row = [language, f"{summary['base']['tokens']:,}", f"{tokens:,}"]
    for options in (LOSSLESS, {}):
        baseline = sum(
            map(len, sentencepiece_bpe(text, COMPRESSION_SIZE, **options).encode(flores(corpora, language)))
        )
        row += [f"{baseline:,}", f"{tokens / baseline:.3f}"]
    return [*row, f"{drift['lines'] - drift['changed']} of {drift['lines']}"]


def compression(corpora: Path, work: Path) -> None:
    """Count tokens on FLORES, against a one-language SentencePiece BPE and against GPT-2."""
    base = llama3(work)
    baselines = ["Lossless SentencePiece", "Ratio", "Default SentencePiece", "Ratio"]
    header = ["Language", "Llama 3", f"+{COMPRESSION_SIZE:,}", *baselines, "English lines kept"]
    print_table(header, [against_sentencepiece(corpora, work, base, language) for language in LANGUAGES])

    _, summary = build(
        corpora,
        work,
        None,
        lambda: training_text(corpora, "kin"),
        "kin",
        method="bpe",
        vocab_size=COMPRESSION_SIZE,
    )
    ours = summary["result"]["tokens"]
    gpt2 = tokenizer.measure(
        tokenizer.load(PinnedHub().fetch_model("openai-community/gpt2", weights=False)),
        flores(corpora, "kin"),
    )
    theirs = gpt2["tokens"]
    print(
        f"Kinyarwanda BPE of {COMPRESSION_SIZE:,}: {ours:,} tokens, {ours / theirs:.1%} of GPT-2's {theirs:,}"
    )


def varied(text: list[str], copies: int) -> Iterator[str]:
    """Yield the text, then copies with permuted letters. Plain copies would add no new words."""
    yield from text
    consonants = [*range(0x0C95, 0x0CA9), *range(0x0CAA, 0x0CB4)]
    for seed in range(1, copies):
        table = dict(zip(consonants, random.Random(seed).sample(consonants, len(consonants)), strict=True))
        yield from (document.translate(table) for document in text)


def time_sentencepiece(corpora: Path) -> float:
    text = training_text(corpora, "kan")
    start = time.perf_counter()
    sentencepiece_bpe(text, SPEED_SIZE)
    return time.perf_counter() - start


def time_extension(corpora: Path, work: Path, base: Path, copies: int) -> tuple[float, float, Path]:
    """Return the seconds for the whole step, the peak gigabytes, and the tokenizer's folder."""
    text = list(varied(training_text(corpora, "kan"), copies))
    start = time.perf_counter()
    folder, _ = build(corpora, work, base, lambda: text, "kan", new_tokens=SPEED_SIZE, sample_size="2GB")
    seconds = time.perf_counter() - start
    peaks = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return seconds, sum(peaks) * 1024 / 1e9, folder


def time_use(corpora: Path, folders: list[Path]) -> list[tuple[float, float]]:
    """Return each folder's best CPU seconds to load with AutoTokenizer and to encode English."""
    from transformers import AutoTokenizer

    english = training_text(corpora, "eng")[::4]
    times: list[list[tuple[float, float]]] = [[] for _ in folders]
    for _ in range(11):
        for folder, runs in zip(folders, times, strict=True):
            start = time.process_time()
            tokenizer = AutoTokenizer.from_pretrained(folder)
            loaded = time.process_time()
            tokenizer(english, verbose=False)
            runs.append((loaded - start, time.process_time() - loaded))
            del tokenizer
    return [(min(load for load, _ in runs), min(encode for _, encode in runs)) for runs in times]


def speed(corpora: Path, work: Path) -> None:
    """Measure the time and memory to extend Llama 3 by 16,000 Kannada tokens, and the result's speed."""
    base = alone(llama3, work)
    runs = [
        (alone(time_sentencepiece, corpora), *alone(time_extension, corpora, work, base, 1))
        for _ in range(RUNS)
    ]
    baseline, seconds, peak = (median(run[column] for run in runs) for column in range(3))
    long_seconds, long_peak, _ = alone(time_extension, corpora, work, base, 10)
    before, after = alone(time_use, corpora, [base, runs[0][3]])
    rows = {
        "Extend from 20 MB, against SentencePiece": (seconds, baseline),
        "Extend from 200 MB, against 20 MB": (long_seconds, seconds),
        "Load (CPU), against the base": (after[0], before[0]),
        "Encode English (CPU), against the base": (after[1], before[1]),
    }
    print_table(
        ["", "Seconds", "Baseline", "Ratio"],
        [
            [name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"]
            for name, (ours, theirs) in rows.items()
        ],
    )
    print(f"Peak memory: {peak:.2f} GB from 20 MB, {long_peak:.2f} GB from 200 MB")


def lines(path: Path, skip: int, characters: int) -> list[str]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        file.read(skip)
        return file.read(characters).splitlines()[1:-1]


def gguf_tokens(corpora: Path, work: Path) -> None:
    """Count the tokens that llama.cpp splits differently from the default tokenizer.

    Each base gets 4,000 tokens from a corpus's first 700,000 characters, and is measured on the next 150,000.
    """
    # These import torch, whose memory `speed` should not count.
    from adapt.release import gguf
    from tests.tiny_models import tiny_model

    tools, english = LlamaCpp.find(), lines(corpora / "eng_wikipedia_xquad.txt.gz", 0, 150_000)
    code = [
        json.loads(row)["text"][:5000] for row in lines(corpora / "code_python_stdlib.jsonl.gz", 0, 900_000)
    ]
    bases = {
        "smollm2": PinnedHub().fetch_model("HuggingFaceTB/SmolLM2-135M", weights=False),
        "llama3": real_tokenizers.llama3(work / "llama3"),
    }
    for name, base in bases.items():
        for language, source in TARGETS.items():
            folder = work / f"{name}-{language}"
            if not folder.exists():
                adapt.extend_tokenizer(base, lines(corpora / source, 0, 700_000), folder, new_tokens=4000)
            ours, target = tokenizer.load(folder), lines(corpora / source, 700_000, 150_000)
            tiny_model(rows=ours.size, **ours.special_ids).save_pretrained(folder)
            file = work / f"{folder.name}.gguf"
            gguf.write_gguf(tools, folder, target, {"method": "extend", "splitter": "script"}, file)
            print(folder.name, end="")
            for kind, texts in {"target": target, "english": english, "code": code}.items():
                text = "\n".join(texts)
                share = changed_share(ours, ours.backend.encode(text).ids, tools.tokenize(file, text))
                print(f"  {kind} {share:.2%}", end="")
            print(flush=True)


def main() -> None:
    commands = Commands(__doc__)
    for name, function in {
        "kannada": kannada,
        "compression": compression,
        "speed": speed,
        "gguf": gguf_tokens,
    }.items():
        commands.add(name, function, "corpora", "work")
    commands.run()


if __name__ == "__main__":
    main()
