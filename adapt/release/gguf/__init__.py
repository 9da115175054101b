"""GGUF through llama.cpp's own converter, and only if llama.cpp then reads text as the model does."""

from adapt.release.gguf.conversion import LlamaCpp, check_tokenizer, write_gguf

__all__ = ["LlamaCpp", "check_tokenizer", "write_gguf"]
