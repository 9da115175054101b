"""Extend a base's tokenizer or train a new one, then verify and measure it. Nothing here imports torch.

Start at `build.py`, which runs the step. Its methods are `extend.py`, `add_tokens.py` and `from_scratch.py`.
The other packages mostly need only `load` and `TextTokenizer`, from `folder.py`.
"""

from adapt.tokenizer.base import base_pieces
from adapt.tokenizer.build import TrialExtender, build, check_base
from adapt.tokenizer.comparison import describe, open_tokenizer, print_comparison, readable_pieces
from adapt.tokenizer.folder import BYTE_TOKEN, CONFIG, SENTENCEPIECE, TextTokenizer, copy_files, load
from adapt.tokenizer.leaves import Usage, prune, unused_tokens
from adapt.tokenizer.metrics import growth_curve, measure
from adapt.tokenizer.per_language import MULTI, files_by_language, train_language
from adapt.tokenizer.pretokenizer import llama_cpp_pre_tokenizers, numbers_only_pre_tokenizer
from adapt.tokenizer.verify import PROBES, verify

__all__ = [
    "BYTE_TOKEN",
    "CONFIG",
    "MULTI",
    "PROBES",
    "SENTENCEPIECE",
    "TextTokenizer",
    "TrialExtender",
    "Usage",
    "base_pieces",
    "build",
    "check_base",
    "copy_files",
    "describe",
    "files_by_language",
    "growth_curve",
    "llama_cpp_pre_tokenizers",
    "load",
    "measure",
    "numbers_only_pre_tokenizer",
    "open_tokenizer",
    "print_comparison",
    "prune",
    "readable_pieces",
    "train_language",
    "unused_tokens",
    "verify",
]
