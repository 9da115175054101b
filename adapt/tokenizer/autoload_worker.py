"""Loads a folder with `AutoTokenizer`.

That imports torch wherever torch is installed, for seconds and half a gigabyte. Run as a script, this
file hides torch from transformers, which only a process of its own can afford to do.
"""

import json
import sys
from typing import Any


def describe(folder: str, texts: list[str]) -> dict[str, Any]:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    ids = tokenizer(texts, verbose=False)["input_ids"] if texts else []
    generic = type(tokenizer) is PreTrainedTokenizerFast
    return {
        "class": type(tokenizer).__name__,
        "ids": ids,
        "decoded": [tokenizer.decode(row) for row in ids],
        "rebuilt": None if generic else json.loads(tokenizer.backend_tokenizer.to_str()),
    }


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]
    json.dump(describe(sys.argv[1], json.load(sys.stdin)), sys.stdout)
