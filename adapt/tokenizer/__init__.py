"""Extend a base's tokenizer or train a new one, then verify and measure it. Nothing here imports torch.

Start at `build.py`, which does the work. Its methods are `extend.py`, `add_tokens.py` and `from_scratch.py`.
The other packages mostly need only `load` and `TextTokenizer`, from `folder.py`.
"""

from adapt.tokenizer.base import base_pieces
from adapt.tokenizer.build import TrialExtender, build, check_base
from adapt.tokenizer.comparison import readable_pieces
from adapt.tokenizer.folder import BYTE_TOKEN, CONFIG, SENTENCEPIECE, TextTokenizer, copy_files, load
from adapt.tokenizer.leaves import Usage, prune, unused_tokens
from adapt.tokenizer.metrics import growth_curve, measure
from adapt.tokenizer.pretokenizer import llama_cpp_pre_tokenizers, numbers_only_pre_tokenizer
from adapt.tokenizer.verify import PROBES, verify

__all__ = [
    "BYTE_TOKEN",
    "CONFIG",
    "PROBES",
    "SENTENCEPIECE",
    "TextTokenizer",
    "TrialExtender",
    "Usage",
    "base_pieces",
    "build",
    "check_base",
    "copy_files",
    "growth_curve",
    "llama_cpp_pre_tokenizers",
    "load",
    "measure",
    "numbers_only_pre_tokenizer",
    "prune",
    "readable_pieces",
    "unused_tokens",
    "verify",
]
