"""Write a run's model, or a checkpoint of it, as a plain model or as GGUF."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("--to", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--checkpoint",
        metavar="STEP",
        help="a step, or `best` (default: the finished model, or else the latest)",
    )
    parser.add_argument("--gguf", action="store_true", help="for llama.cpp, whose programs must be on PATH")


def execute(options: Namespace) -> None:
    from adapt.pipeline.export import export

    step = export(options.run, options.checkpoint, options.to, gguf=options.gguf)
    print(f"The model of step {step} is in {options.to}")
