"""Teach a pretrained LLM a new language. Only the names in `__all__` are public."""

from adapt.errors import AdaptError

__all__ = ["AdaptError"]
