"""Loads folders with `AutoTokenizer`. As a script, it answers each line of JSON with a line.

`AutoTokenizer` imports torch wherever torch is installed, which takes seconds and much memory. The script
hides torch from transformers, as only a process of its own can afford to.
"""

import json
import sys
from importlib import import_module
from typing import Any


def describe(folder: str, texts: list[str]) -> dict[str, Any]:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # A faulty config can raise anything.
        return {"error": f"{type(error).__name__}: {error}"}
    ids = tokenizer(texts, verbose=False)["input_ids"] if texts else []
    generic = type(tokenizer) is PreTrainedTokenizerFast
    return {
        "class": type(tokenizer).__name__,
        "ids": ids,
        "decoded": [tokenizer.decode(row) for row in ids],
        "rebuilt": None if generic else json.loads(tokenizer.backend_tokenizer.to_str()),
    }


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    sys.modules["torch"] = None  # type: ignore[assignment]
    import_module("transformers.models.auto.tokenization_auto")
    for question in sys.stdin:
        print(json.dumps(describe(*json.loads(question))), file=answers, flush=True)
