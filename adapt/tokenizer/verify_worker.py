"""The process in which `verify.py` runs `AutoTokenizer`. It answers each line of JSON with a line of JSON.

`AutoTokenizer` imports torch wherever torch is installed, which takes seconds and much memory. This script
hides torch from transformers, which is safe only in a process of its own. It imports nothing of `adapt`,
which need not be on that process's path.
"""

import json
import sys
from importlib import import_module
from typing import Any


def load_and_encode(folder: str, texts: list[str]) -> dict[str, Any]:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # An invalid config can raise anything.
        return {"error": f"{type(error).__name__}: {error}"}
    sequences = tokenizer(texts, verbose=False)["input_ids"] if texts else []
    # Only the generic class takes `tokenizer.json` as it is written.
    generic = type(tokenizer) is PreTrainedTokenizerFast
    return {
        "class": type(tokenizer).__name__,
        "ids": sequences,
        "decoded": [tokenizer.decode(sequence) for sequence in sequences],
        "rebuilt": None if generic else json.loads(tokenizer.backend_tokenizer.to_str()),
    }


if __name__ == "__main__":
    # What a library prints must not be taken for an answer.
    answers = sys.stdout
    sys.stdout = sys.stderr
    sys.modules["torch"] = None  # type: ignore[assignment]
    # The import is slow, so it starts before the first request comes.
    import_module("transformers.models.auto.tokenization_auto")
    for request in sys.stdin:
        print(json.dumps(load_and_encode(*json.loads(request))), file=answers, flush=True)
