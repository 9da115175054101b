"""What `adapt new` writes: a recipe to start from, and the JSON Schema from which editors complete it."""

import json
import re
from pathlib import Path
from typing import Any

from langcodes import Language
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from adapt.errors import AdaptError
from adapt.files import Json, write_json
from adapt.recipe.data import Source
from adapt.recipe.schema import Recipe
from adapt.recipe.values import UNDETERMINED

SCHEMA_FILE = "adapt.schema.json"
_RECIPE = """\
# yaml-language-server: $schema={schema}
name: {name}
language: {language}  # {language_note}

model:
  # A small open model for a first try. For a real run, use one such as meta-llama/Llama-3.2-1B{tuned}.
  base: HuggingFaceTB/SmolLM2-135M{tuned}

data:
  # Fill in this line: files, folders or globs of text, Word, PDF, tables and more, relative to this file.
  # As in [books/, {{path: news.csv, column: body}}, {{dataset: wikimedia/wikipedia, config: 20231101.kn}}]
  target: []
  # Translations teach the model what the language means. With `parallel`, `target` may stay empty.
  # parallel: [bible.tsv, {{source: train.en, target: train.xx}}]  # two columns, or two files line by line
  # dictionary: [words.tsv]  # a word and its translation on each line
  # pivot: eng  # their other language
  # replay: [english/]  # text that the model should not forget
{chat_data}
# Other settings follow from the size of the text, and `adapt check` shows them. To set them yourself:
# tokenizer: {{new_tokens: 8000}}
# training: {{tokens: 20M}}
# tracking: {{wandb: my-project}}
# hub: {{repo: me/my-model, private: true}}

{ending}"""
_FROM_SCRATCH = """\
# For a tokenizer alone, remove `model` and add:
# tokenizer: {method: bpe, vocab_size: 16000}
# For a new model as well, keep that line and put this in place of `model`:
# model: {scratch: {model_type: gpt2, n_layer: 4, n_embd: 256, n_head: 4}}
"""
_CHAT_DATA = """\
  # Conversations are made from the text and the translations, and the base writes some in English as replay.
  synthetic_chat: {tokens: 200k}
  # chat: [conversations.jsonl]  # real ones in your language are far better, if you have any
"""
_TO_OLLAMA = """\
# To see the replies to your own questions in the report, list them in a file, one on each line:
# evaluation: {prompts: questions.txt}
# After the run, `adapt chat RUN` talks to it, and `adapt export RUN --gguf --quantize q4_k_m` is for Ollama.
"""


def write_starter(target: Path, *, chat: bool = False) -> Path:
    """Write the recipe and return its path. `target` is a name, optionally with a folder or a suffix."""
    if target.name in ("", ".."):
        raise AdaptError("Give the recipe a name, as in `adapt new kannada`.")
    path = target if target.suffix in (".yaml", ".yml") else target.with_name(f"{target.name}.yaml")
    if path.exists():
        raise AdaptError(f"{path} exists already. Choose another name, or edit that file.")
    code = _language_named(path.stem)
    note = Language.get(code).display_name() if code else "put your ISO 639-3 code here, such as kan"
    text = _RECIPE.format(
        schema=SCHEMA_FILE,
        name=json.dumps(path.stem, ensure_ascii=False),
        language=code or UNDETERMINED,
        language_note=note,
        tuned="-Instruct" if chat else "",
        chat_data=_CHAT_DATA if chat else "",
        ending=_TO_OLLAMA if chat else _FROM_SCRATCH,
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise AdaptError(f"Cannot write {path}: {error.strerror}. Choose another name.") from error
    write_json(path.with_name(SCHEMA_FILE), recipe_schema())
    return path


def _language_named(name: str) -> str | None:
    """Return the ISO 639-3 code that a name such as `kan`, `kn`, `kannada-small` or `ಕನ್ನಡ` stands for."""
    if re.fullmatch("[a-z]{3}", name) and Language.get(name).is_valid():
        return name
    word = re.split("[-_.]", name)[0]
    try:
        if not re.fullmatch("[A-Za-z]{2}", word):
            return Language.find(word).to_alpha3()
        # As a name, `ga` would be Ga and not Irish. Within a longer one, as in `my-model`, it is a word.
        return Language.get(word).to_alpha3() if word == name else None
    except LookupError:
        return None


_AMOUNT = {"type": "string", "pattern": r"^\d[\d_., ]*([eE]\+?\d+)?\s*[A-Za-z]*$"}
# The other forms of input that a validator accepts, by the name of its function.
_ALSO_WRITTEN: dict[str, Json] = {
    "_count": _AMOUNT,
    "_size": _AMOUNT,
    "_auto_is_unset": {"const": "auto"},
    "_gate": {"const": True},
    "_switch": {"type": "boolean"},
    "_listed_words": {"type": "string"},
}


class _AsWritten(GenerateJsonSchema):
    """Describes what a user may write, such as `20M`. By default pydantic describes the parsed value."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Json:
        described, reader = super().function_before_schema(schema), schema["function"]["function"].__name__
        other = described.get("items") if reader == "as_list" else _ALSO_WRITTEN.get(reader)
        return {"anyOf": [described, other]} if other else described

    def model_schema(self, schema: core_schema.ModelSchema) -> Json:
        described = super().model_schema(schema)
        return {"anyOf": [described, {"type": "string"}]} if issubclass(schema["cls"], Source) else described

    def float_schema(self, schema: core_schema.FloatSchema) -> Json:
        # YAML 1.1 reads `1e-3` as text.
        return {
            "anyOf": [super().float_schema(schema), {"type": "string", "pattern": r"^[\d.]+[eE][-+]?\d+$"}]
        }

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Json:
        """Allow null, because a key that is left blank takes its default."""
        described = super().default_schema(schema)
        default = {"default": described.pop("default")} if "default" in described else {}
        return self.get_flattened_anyof([described, {"type": "null"}]) | default

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def recipe_schema() -> Json:
    return {"$schema": _AsWritten.schema_dialect, **Recipe.model_json_schema(schema_generator=_AsWritten)}
