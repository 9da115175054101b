"""Ollama's Modelfile. Ollama reads no Jinja, so the chat template is written anew as a Go template.

The text between the turns is read off a conversation of placeholders, as the model's own template renders it.
"""

import json
import re
from contextlib import suppress
from pathlib import Path

from adapt import tokenizer
from adapt.data.chat_template import ChatTemplate, Rejected, stop_ids
from adapt.errors import AdaptError
from adapt.files import read_record, write_text
from adapt.model.loading import listed_ids

# Each stands for a turn's words. Unicode reserves the marks for a program's own use.
_PLACEHOLDER = re.compile("\ufdd0(system|user|assistant)\ufdd1")
_TURNS = ["user", "assistant", "user"]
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
# Ollama before 0.30 cuts this model's text into the wrong tokens. If it reports an unknown parameter,
# update Ollama. Do not remove the parameter: it is there to stop those versions, and changes nothing else.
REQUIRES 0.30.0
PARAMETER draft_num_predict 0
"""


def write_modelfile(model: Path, file: Path, *, needs_recent_ollama: bool = False) -> None:
    """Write it beside `file`, which is the GGUF of `model`."""
    vocabulary = tokenizer.load(model)
    go, stops = "{{ .Prompt }}", stop_tokens(model, vocabulary)
    if template := assistant_template(model):
        # Ollama adds the start token where the tokenizer does.
        added_start = "" if vocabulary.missing_start else vocabulary.decode([[vocabulary.start_id]])[0]
        go = _go_template(template, added_start)
        if template.turn_end is None:
            stops.append(_text_after_answer(template))
    lines = [f'FROM "./{file.name}"\n', _RECENT_OLLAMA if needs_recent_ollama else ""]
    lines += [f'TEMPLATE """{go}"""\n', *(f'PARAMETER stop "{stop}"\n' for stop in dict.fromkeys(stops))]
    write_text(file.with_name("Modelfile"), "".join(lines))


def assistant_template(model: Path) -> ChatTemplate | None:
    """Return the chat template, unless the model would not stop at the end of its answer.

    Many bases, such as Qwen's, come with the template of their assistant, and have never learnt to use it.
    """
    if not (template := ChatTemplate.load(model)):
        return None
    try:
        if template.turn_end is None:
            return template if _text_after_answer(template) else None
    except Rejected as error:
        raise _unwritable(error) from error
    return template if template.turn_end in stop_ids(model) else None


def _text_after_answer(template: ChatTemplate) -> str:
    """Where no token ends a turn, this text does, as in `User:`."""
    return _between(template, _TURNS)[2].strip().partition("\n")[0]


def _unwritable(error: Rejected) -> AdaptError:
    return AdaptError(f"Cannot write Ollama's template, because {error}. Correct chat_template.jinja.")


def stop_tokens(model: Path, vocabulary: tokenizer.TextTokenizer) -> list[str]:
    """An assistant's first is the one that ends its turn."""
    declared = (read_record(model / "generation_config.json") or {}).get("eos_token_id")
    ids = dict.fromkeys([*listed_ids(declared), vocabulary.end_id])
    return list(filter(None, map(vocabulary.backend.id_to_token, ids)))


def _go_template(template: ChatTemplate, added_start: str) -> str:
    try:
        opening, after_user, after_assistant, prompt = _between(template, _TURNS)
    except Rejected as error:
        raise _unwritable(error) from error
    # Where a template has no place for a system prompt, it leads the first question.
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
    # As Go's quoted strings, which JSON's also are, so that no brace or quote in them is read as syntax.
    return re.sub("|".join(texts), lambda name: json.dumps(texts[name[0]], ensure_ascii=False), _GO_TEMPLATE)


def _between(template: ChatTemplate, roles: list[str]) -> list[str]:
    """What the template writes before, between and after the words of these turns."""
    turns = [{"role": role, "content": f"\ufdd0{role}\ufdd1"} for role in roles]
    parts = _PLACEHOLDER.split(template.render(turns, add_generation_prompt=True))
    if parts[1::2] != roles:
        raise Rejected("the chat template leaves out or moves one of the turns")
    return parts[::2]
