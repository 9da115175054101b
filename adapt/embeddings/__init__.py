"""The model that training starts from: resized once, unsharded, and saved."""

from adapt.embeddings.initial import adapt_base, create_random, read_new_ids

__all__ = ["adapt_base", "create_random", "read_new_ids"]
