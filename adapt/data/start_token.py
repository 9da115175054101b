"""Making a saved tokenizer begin every text with the start token, as every training document began.

SmolLM2's and Qwen's tokenizers add none. A trained model can depend on it, and without it `pipeline`,
lm-evaluation-harness and llama.cpp would all see a worse model than the report does.
"""

import json
from contextlib import suppress
from pathlib import Path

from tokenizers.processors import TemplateProcessing

from adapt import tokenizer
from adapt.data.chat_template import EXCHANGE, ChatTemplate, Rejected, write_template
from adapt.files import Json, read_json, write_json, write_text


def add_start_token(folder: Path) -> None:
    """Change the tokenizer's files in `folder`, unless it adds the token already."""
    vocabulary = tokenizer.load(folder)
    start = vocabulary.decode([[vocabulary.start_id]])[0]
    # The token is always named, so that it stays the start token when an assistant gets another EOS.
    config = read_json(folder / tokenizer.CONFIG) | {"bos_token": start}
    if not vocabulary.missing_start:
        write_json(folder / tokenizer.CONFIG, config)
        return
    write_json(folder / tokenizer.CONFIG, config | {"add_bos_token": True})
    spec = read_json(folder / "tokenizer.json")
    spec["post_processor"] = _post_processor(vocabulary, spec["post_processor"])
    write_text(folder / "tokenizer.json", json.dumps(spec, ensure_ascii=False, separators=(",", ":")))

    # llama.cpp adds the token before a conversation too, but transformers expects the template to do that.
    with suppress(Rejected):
        if (template := ChatTemplate.load(folder)) and not template.render(EXCHANGE).startswith(start):
            write_template(folder, "{{- bos_token }}" + template.source)


def _post_processor(vocabulary: tokenizer.TextTokenizer, old: Json | None) -> Json:
    """Return a post-processor that adds the start token, and keeps the tokens that followed the text."""
    probe = vocabulary.backend.encode("a")
    following = [index for index, added in zip(probe.ids, probe.special_tokens_mask, strict=True) if added]
    special_tokens = []
    for index in (vocabulary.start_id, *following):
        token = vocabulary.backend.id_to_token(index)
        assert token
        # In a template, a colon would be read as the start of a type id.
        special_tokens.append({"id": token.replace(":", "_"), "ids": [index], "tokens": [token]})
    start, *end = (token["id"] for token in special_tokens)
    template = TemplateProcessing(
        single=[start, "$A", *end], pair=[start, "$A", *end, start, "$B", *end], special_tokens=special_tokens
    )
    # `ByteLevel` is kept, because it only trims offsets.
    kept = [step for step in (old.get("processors", [old]) if old else []) if step["type"] == "ByteLevel"]
    return {"type": "Sequence", "processors": [*kept, json.loads(template.__getstate__())]}
