"""How well misaligned pairs are found, and how the work on bilingual data grows.

    python -m benchmarks.bilingual {misaligned,scale} BILINGUAL_DIR

The folder has `parallel_*.tsv.gz`, `mined_*.tsv.gz` and `dict_*.tsv.gz`: English, a tab, and the translation.
"""

import gzip
import itertools
import os
import random
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tokenizers import ByteLevelBPETokenizer, Regex, Tokenizer, pre_tokenizers

from adapt.console import print_table
from adapt.corpus import Corpus, Pair, prepare
from adapt.corpus.alignment import misaligned, translation_evidence
from adapt.lexicon.token_meanings import translate_tokens
from adapt.recipe import Data
from adapt.tokenizer import TextTokenizer
from benchmarks.processes import Commands, alone, peak_resident_memory

SAMPLE, SHARD = 500, 10_000
FAULTS = {"shift of 20": 20, "shift of 50": 50, "shuffle of 50": 50, "shuffle of 200": 200}
WORDS = pre_tokenizers.Sequence(
    [
        pre_tokenizers.Split(Regex(r" ?[\p{L}\p{M}]+"), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
)


def read(path):
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as file:
        return [Pair(*line.rstrip("\n").split("\t")) for line in file]


def dropped(pairs):
    shards = (pairs[start : start + SHARD] for start in range(0, len(pairs), SHARD))
    return misaligned(np.concatenate(list(map(translation_evidence, shards))))


def find_misaligned(corpora):
    """Count the pairs dropped from each file, whole and in samples of 500, and the planted faults found."""
    rng, rows, beside = random.Random(0), [], Counter()
    for path in sorted([*corpora.glob("parallel_*"), *corpora.glob("mined_*")]):
        pairs = read(path)
        consecutive = [pairs[start : start + SAMPLE] for start in range(0, len(pairs) - SAMPLE + 1, SAMPLE)]
        scattered = [rng.sample(pairs, SAMPLE) for _ in range(5)]
        in_samples = sum(dropped(sample).sum() for sample in consecutive + scattered)
        row = [path.name, len(pairs), dropped(pairs).sum(), len(consecutive + scattered), in_samples]
        for fault, size in FAULTS.items():
            found = []
            for sample in rng.choices(consecutive, k=5):
                pivots, targets = map(list, zip(*sample, strict=True))
                start = rng.randrange(SAMPLE - size)
                run = targets[start : start + size]
                is_shift = fault.startswith("shift")
                targets[start : start + size] = run[1:] + run[:1] if is_shift else rng.sample(run, size)
                marked = dropped(list(map(Pair, pivots, targets)))
                found.append(marked[start : start + size].mean())
                beside.update(runs=1, pairs=marked.sum() - marked[start : start + size].sum())
            row.append(f"{np.mean(found):.0%}")
        rows.append(list(map(str, row)))
    print_table(["file", "pairs", "dropped", "samples", "dropped from them", *FAULTS], rows)
    print(f"Correct pairs dropped beside a planted run: {beside['pairs'] / beside['runs']:.1f} on average.")


def scale(corpora):
    """Measure the corpus step and the lexicon on 400,000 pairs and 1.3M entries, and on a tenth of that."""
    rows = []
    for pairs, entries in (40_000, 130_000), (400_000, 1_300_000):
        with TemporaryDirectory() as scratch:
            write_sources(corpora, Path(scratch), pairs, entries)
            measured = [*alone(measure_corpus, Path(scratch)), *alone(measure_lexicon, Path(scratch))]
        rows.append([f"{pairs:,}", f"{entries:,}", *(f"{value:.1f}" for value in measured)])
    print_table(["pairs", "entries", "corpus, CPU s", "peak GB", "lexicon, CPU s", "peak GB"], rows)


def write_sources(corpora, folder, pairs, entries):
    """Repeat the Kannada Bible with its words shuffled, and the dictionary with a syllable on each word."""
    rng = random.Random(0)
    verses = read(corpora / "parallel_bible.eng-kan.tsv.gz")
    words = read(corpora / "dict_alar_words.eng-kan.tsv.gz")
    with (folder / "pairs.tsv").open("w", encoding="utf-8") as file:
        for verse in itertools.islice(itertools.cycle(verses), pairs):
            shuffled = (" ".join(rng.sample(side, len(side))) for side in map(str.split, verse))
            print(*shuffled, sep="\t", file=file)
    with (folder / "words.tsv").open("w", encoding="utf-8") as file:
        for syllable, word in itertools.islice(itertools.product(["", *"ಕಗಚಜಟಡತದನ"], words), entries):
            print(word.pivot, syllable + word.target, sep="\t", file=file)
    for name, texts in zip(Pair._fields, zip(*verses, strict=True), strict=True):
        tokenizer = ByteLevelBPETokenizer()
        # GPT-2's pattern would cut Kannada words at each vowel sign.
        tokenizer.pre_tokenizer = WORDS
        tokenizer.train_from_iterator(texts, 16_000, show_progress=False)
        tokenizer.save(str(folder / f"{name}.json"))


def measure_corpus(folder):
    # With one core there are no workers, so this process has all the time and memory.
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    pairs, words = ({"path": folder / name, "quoting": False} for name in ("pairs.tsv", "words.tsv"))
    (folder / "corpus").mkdir()
    start = time.process_time()
    prepare(Data(parallel=[pairs], dictionary=[words]), languages=["kan"], seed=0, folder=folder / "corpus")
    return time.process_time() - start, peak_resident_memory() / 1e9


def measure_lexicon(folder):
    base, tokenizer = (TextTokenizer(Tokenizer.from_file(f"{folder}/{name}.json")) for name in Pair._fields)
    start = time.process_time()
    translate_tokens(Corpus(folder / "corpus"), tokenizer, base)
    return time.process_time() - start, peak_resident_memory() / 1e9


if __name__ == "__main__":
    commands = Commands(__doc__)
    commands.add("misaligned", find_misaligned, "corpora")
    commands.add("scale", scale, "corpora")
    commands.run()
