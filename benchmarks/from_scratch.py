"""`recipes/kinyarwanda.yaml` beside the unigram counts of its own training text, on held-out text.

python -m benchmarks.from_scratch CORPUS_DIR [key=value ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import adapt
from adapt import corpus, tokenizer
from adapt.data.token_store import open_store
from adapt.model.scoring import bits_per_byte
from adapt.recipe import load_recipe
from adapt.runs.folder import RunFolder

RECIPE = Path(__file__).parents[1] / "recipes" / "kinyarwanda.yaml"


def unigram_bits_per_byte(folder):
    vocabulary = tokenizer.load(folder.tokenizer)
    texts = corpus.Corpus(folder.corpus).held_out(
        "target", load_recipe(folder.recipe).evaluation.held_out_limit
    )
    counts = 0.5 + sum(np.bincount(s.tokens, minlength=vocabulary.size) for s in open_store(folder.tokens))
    counts[vocabulary.end_id] = 0  # It is not scored, so the counts need keep no probability for it.
    return bits_per_byte(
        -np.log(counts[np.concatenate(vocabulary.encode(texts))] / counts.sum()).sum(), texts
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        report = adapt.run(
            RECIPE, f"data.target=['{sys.argv[1]}/kin_*.txt.gz']", f"output={scratch}", *sys.argv[2:]
        )
        model = report["sets"]["target"]["result"]["bits_per_byte"]
        counts = unigram_bits_per_byte(RunFolder(Path(scratch)))
    print(
        f"After {report['training']['tokens']:,} tokens: {model:.3f} bits per byte; unigram counts: "
        f"{counts:.3f}"
    )
