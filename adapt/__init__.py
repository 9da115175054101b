"""Teach a pretrained LLM a new language. Only the names in `__all__` are public."""

from adapt.api import extend_tokenizer, generate, run
from adapt.errors import AdaptError
from adapt.threads import stop_spinning as _stop_spinning

__all__ = ["AdaptError", "extend_tokenizer", "generate", "run"]

# Every way in passes through here, before adapt imports torch.
_stop_spinning()
