"""Known faults, each as the edit that takes its guard out of the product, and the test that must then fail.

`old` is text that occurs once in `file`, and `new` replaces it. `new` must bring the fault back, not crash.
"""

from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Removal:
    name: str
    file: str
    old: str
    new: str
    test: str


def read_removals() -> list[Removal]:
    files = sorted(Path(__file__).parent.glob("removals_*.yaml"))
    return [Removal(**entry) for file in files for entry in yaml.safe_load(file.read_bytes())]
