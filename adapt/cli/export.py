"""Write a checkpoint of a run as a plain model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("--to", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--checkpoint", metavar="STEP", help="a step, or `best` (default: the latest)")


def execute(options: Namespace) -> None:
    from adapt.pipeline.export import export_checkpoint

    step = export_checkpoint(options.run, options.checkpoint, options.to)
    print(f"The model of step {step} is in {options.to}")
