"""How long a run's evaluation takes in fp32, at first and with the base's scores cached.

python -m benchmarks.evaluation_cost CORPUS_DIR MODEL [--base MODEL] [--limit SIZE]
"""

import time
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from adapt import corpus
from adapt.evaluation.evaluate import SavedModel, compare_models
from adapt.evaluation.inference import Setting
from adapt.recipe import Evaluation, Source
from adapt.runs.relocation import locate_model


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("model", type=locate_model)
    parser.add_argument("--base", type=locate_model, default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--limit", default="4KB", help="as `evaluation.held_out_limit`")
    options = parser.parse_args()
    paths = {code: options.corpus / "eval" / f"flores200_dev.{code}.txt" for code in ("kan", "eng")}
    texts = {
        code: list(corpus.read_documents(Source(path=path, limit=options.limit)))
        for code, path in paths.items()
    }
    with TemporaryDirectory() as cache:
        sides = {
            "base": SavedModel(options.base, 2048, Path(cache)),
            "result": SavedModel(options.model, 2048),
        }
        for occasion in ("At first", "Again"):
            began = time.perf_counter()
            compare_models(sides, Setting.choose("fp32"), texts=texts, samples=Evaluation().samples)
            print(f"{occasion}: {time.perf_counter() - began:.0f} s on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
