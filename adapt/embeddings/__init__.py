"""The model that training starts from: resized once, unsharded, and saved."""

from adapt.embeddings.assistant import make_assistant, write_assistant
from adapt.embeddings.initial import adapt_base, create_random, read_new_ids
from adapt.embeddings.writer import write_documents

__all__ = [
    "adapt_base",
    "create_random",
    "make_assistant",
    "read_new_ids",
    "write_assistant",
    "write_documents",
]
