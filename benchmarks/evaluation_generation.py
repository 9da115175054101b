"""How fast a model and its base write Kannada, in characters per second.

python -m benchmarks.evaluation_generation CORPUS_DIR MODEL [--base MODEL]
"""

from argparse import ArgumentParser
from pathlib import Path

import torch

from adapt import corpus
from adapt.evaluation.generation import measure_generation
from adapt.evaluation.inference import LoadedModel, Setting
from adapt.evaluation.summary import print_comparison
from adapt.recipe import Source
from adapt.runs.relocation import locate_model


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("model", type=locate_model)
    parser.add_argument("--base", type=locate_model, default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    documents = list(corpus.read_documents(Source(path=options.corpus / "eval" / "flores200_dev.kan.txt")))
    setting = Setting.choose(options.precision)
    found = {
        side: measure_generation(LoadedModel.load(folder, setting), documents, 16)
        for side, folder in (("base", options.base), ("result", options.model))
    }
    print_comparison({"sets": {}, "generation": found})
    before, after = (each["characters_per_second"] for each in found.values())
    if not (before and after):
        raise SystemExit(
            "A model wrote no continuation that stays in Kannada, so it has no speed to compare."
        )
    print(f"\nThe result writes {after / before:.1f} times as fast, on {torch.get_num_threads()} threads.")


if __name__ == "__main__":
    main()
