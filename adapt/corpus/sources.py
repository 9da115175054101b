"""One source's documents."""

import gzip
from collections.abc import Iterator

from adapt.recipe.data import Source


def read_documents(source: Source) -> Iterator[str]:
    assert source.path
    opener = gzip.open if source.path.suffix.lower() == ".gz" else open
    with opener(source.path, "rt", encoding="utf-8-sig") as file:
        yield from (line.rstrip("\n") for line in file if line.strip())
