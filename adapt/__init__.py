"""Teach a pretrained LLM a new language. Only the names in `__all__` are public."""

import os

from adapt.api import extend_tokenizer, generate, run, translate
from adapt.errors import AdaptError

__all__ = ["AdaptError", "extend_tokenizer", "generate", "run", "translate"]

# By default torch's threads spin between operations, which makes a run on the CPU many times slower as soon
# as another program needs a core. OpenMP reads this when torch is imported, which adapt does only later.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
