"""A script: `run_converter.py CONVERTER PRE_TOKENIZER ARGUMENT...` runs llama.cpp's converter.

By default, the converter guesses the pre-tokenizer from the ids of a fixed text, and has no flag to name
one. New merges that touch that text make it refuse a valid tokenizer, and a pre-tokenizer that differs only
in other scripts goes unnoticed. So this script replaces the guess with PRE_TOKENIZER.
"""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    script, pre_tokenizer, *arguments = sys.argv[1:]
    # This also takes our own folder off the path, where our gguf.py would hide llama.cpp's `gguf` package.
    sys.path[0] = str(Path(script).parent)
    sys.argv = [script, *arguments]
    converter = runpy.run_path(script)
    for model_class in converter["ModelBase"].__subclasses__():
        model_class.get_vocab_base_pre = lambda *_: pre_tokenizer
    # transformers does not load the layers that predict several tokens, as Qwen 3.5's, so a result has none.
    converter["ModelBase"].no_mtp = True
    converter["main"]()
