"""From the recipe's sources to cleaned training and held-out text."""

from adapt.corpus.sources import read_documents

__all__ = ["read_documents"]
