"""A script: `converter.py CONVERTER SPLITTER ARGUMENT...` runs llama.cpp's converter with that splitter.

Left alone, it guesses the splitter from the ids of a fixed text. New merges that touch it make it refuse
a sound tokenizer, and a splitter that differs only in other scripts goes unnoticed.
"""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    script, splitter, *arguments = sys.argv[1:]
    sys.path[0], sys.argv = str(Path(script).parent), [script, *arguments]
    converter = runpy.run_path(script)
    for model in converter["ModelBase"].__subclasses__():
        model.get_vocab_base_pre = lambda *_: splitter
    converter["main"]()
