"""Ollama's Modelfile. Ollama cannot read Jinja, so the chat template is rewritten as a Go template.

The text between the turns is found by rendering a conversation of placeholders with the model's template.
"""

import json
import re
from contextlib import suppress
from pathlib import Path

from adapt import tokenizer
from adapt.data.chat_template import ChatTemplate, Rejected, assistant_template
from adapt.errors import AdaptError
from adapt.files import read_record, write_text
from adapt.model.loading import listed_ids

# A placeholder for the content of a turn. Unicode reserves these characters for a program's internal use.
_PLACEHOLDER = re.compile("\ufdd0(system|user|assistant)\ufdd1")
_GO_TEMPLATE = """\
{{- if .System }}{{ BEFORE_SYSTEM }}{{ .System }}{{ AFTER_SYSTEM }}{{ else }}{{ OPENING }}{{ end }}
{{- range $i, $_ := .Messages }}
{{- $last := eq (len (slice $.Messages $i)) 1 }}
{{- if eq .Role "user" }}{{ .Content }}{{ if $last }}{{ PROMPT }}{{ else }}{{ AFTER_USER }}{{ end }}
{{- else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}{{ AFTER_ASSISTANT }}{{ end }}
{{- end }}
{{- end }}"""
# Ollama records REQUIRES, but does not enforce it for a local file. It does refuse an unknown parameter.
_RECENT_OLLAMA = """\
# Ollama before 0.30 splits this model's text into the wrong tokens. If it reports an unknown parameter,
# update Ollama. Do not remove the parameter: it is there to stop those versions, and changes nothing else.
REQUIRES 0.30.0
PARAMETER draft_num_predict 0
"""


def write_modelfile(model: Path, file: Path, *, needs_recent_ollama: bool = False) -> None:
    """Write the Modelfile beside `file`, which is the GGUF file of `model`."""
    vocabulary = tokenizer.load(model)
    go, stops = "{{ .Prompt }}", stop_tokens(model, vocabulary)
    if template := usable_chat_template(model):
        # Ollama adds the start token where the tokenizer does.
        added_start = "" if vocabulary.missing_start else vocabulary.decode([[vocabulary.start_id]])[0]
        go = _go_template(template, added_start)
        if template.turn_end is None:
            stops.append(_text_after_answer(template))
    lines = [f'FROM "./{file.name}"\n', _RECENT_OLLAMA if needs_recent_ollama else ""]
    lines += [f'TEMPLATE """{go}"""\n', *(f'PARAMETER stop "{stop}"\n' for stop in dict.fromkeys(stops))]
    write_text(file.with_name("Modelfile"), "".join(lines))


def usable_chat_template(model: Path) -> ChatTemplate | None:
    """Return an assistant's chat template, unless neither a token nor any text marks the end of an answer."""
    template = assistant_template(model)
    if template and template.turn_end is None and not _text_after_answer(template):
        return None
    return template


def _text_after_answer(template: ChatTemplate) -> str:
    """Return the text that ends an answer where no token does, such as `User:`."""
    return _separators(template)[2].strip().partition("\n")[0]


def _separators(template: ChatTemplate) -> list[str]:
    """Return the text before, between and after the turns of a question, an answer and another question."""
    try:
        return _between(template, ["user", "assistant", "user"])
    except Rejected as error:
        raise AdaptError(
            f"Cannot write Ollama's template, because {error}. Correct chat_template.jinja."
        ) from error


def stop_tokens(model: Path, vocabulary: tokenizer.TextTokenizer) -> list[str]:
    """Return the tokens that end generation. For an assistant, the first is the one that ends its turn."""
    declared = (read_record(model / "generation_config.json") or {}).get("eos_token_id")
    ids = dict.fromkeys([*listed_ids(declared), vocabulary.end_id])
    return list(filter(None, map(vocabulary.backend.id_to_token, ids)))


def _go_template(template: ChatTemplate, added_start: str) -> str:
    opening, after_user, after_assistant, prompt = _separators(template)
    # If the template has no place for a system prompt, that prompt goes before the first question.
    before_system, after_system = opening, "\n\n"
    with suppress(Rejected):
        before_system, after_system, _ = _between(template, ["system", "user"])
    texts = {
        "BEFORE_SYSTEM": before_system.removeprefix(added_start),
        "AFTER_SYSTEM": after_system,
        "OPENING": opening.removeprefix(added_start),
        "AFTER_USER": after_user,
        "AFTER_ASSISTANT": after_assistant,
        "PROMPT": prompt,
    }
    # A JSON string is also a valid Go string. Quoting keeps braces and quotes from being read as syntax.
    return re.sub("|".join(texts), lambda name: json.dumps(texts[name[0]], ensure_ascii=False), _GO_TEMPLATE)


def _between(template: ChatTemplate, roles: list[str]) -> list[str]:
    """Return the text that the template writes before, between and after the contents of these turns."""
    turns = [{"role": role, "content": f"\ufdd0{role}\ufdd1"} for role in roles]
    parts = _PLACEHOLDER.split(template.render(turns, add_generation_prompt=True))
    if parts[1::2] != roles:
        raise Rejected("the chat template leaves out or moves one of the turns")
    return parts[::2]
