"""From the recipe's sources to cleaned training and held-out text, conversations and task rows."""

from adapt.corpus.conversations import read_conversations
from adapt.corpus.identity import identify, identify_chat
from adapt.corpus.preparation import prepare
from adapt.corpus.sources import read_documents
from adapt.corpus.store import Corpus
from adapt.corpus.tables import read_records

__all__ = [
    "Corpus",
    "identify",
    "identify_chat",
    "prepare",
    "read_conversations",
    "read_documents",
    "read_records",
]
