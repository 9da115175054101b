"""Extending a base's tokenizer, training a new one, and proving the result. Nothing here imports torch."""

from adapt.tokenizer.autoload import verify
from adapt.tokenizer.building import build, check_base
from adapt.tokenizer.folder import copy_files
from adapt.tokenizer.measuring import measure
from adapt.tokenizer.pieces import base_pieces
from adapt.tokenizer.text import TextTokenizer, load

__all__ = ["TextTokenizer", "base_pieces", "build", "check_base", "copy_files", "load", "measure", "verify"]
