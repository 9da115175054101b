"""Sentence pairs and a dictionary for the corpus tests: the model-written quick-start samples."""

import codecs

from adapt.corpus import Pair
from adapt.corpus.pair_columns import sides_of
from adapt.corpus.pair_sources import PairReader
from adapt.recipe import Data
from tests.corpus.texts import RECIPES, save


def _sample(name):
    _, *rows = (RECIPES / "quickstart" / name).read_text(encoding="utf-8").splitlines()
    return [Pair(*row.split("\t")) for row in rows]


SENTENCES = _sample("sentences.tsv")
WORDS = _sample("dictionary.tsv")


def in_latin(pairs):
    """With a made-up target language that shares the pivot's script."""
    return [Pair(pair.pivot, codecs.encode(pair.pivot, "rot13")) for pair in pairs]


def tsv(path, rows, header=()):
    return str(save(path, ["\t".join(row) for row in [header, *rows] if row]))


def reader_of(source, language="kan", **keys):
    data = Data(parallel=[source], **keys)
    return PairReader.of(data.parallel[0], sides_of(data, [language]), "parallel")


def read_pairs(source, language="kan", **keys):
    return [pair for _, pair in reader_of(source, language, **keys).pairs()]
