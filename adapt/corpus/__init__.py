"""From the recipe's sources to cleaned training and held-out text."""

from adapt.corpus.preparation import prepare
from adapt.corpus.sources import identify, read_documents
from adapt.corpus.store import Corpus

__all__ = ["Corpus", "identify", "prepare", "read_documents"]
