"""The result's `README.md`: the metadata that the Hub reads, then the text of `templates/card.md`."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from adapt import tokenizer
from adapt.console import log
from adapt.evaluation.findings import findings
from adapt.evaluation.summary import report_tables
from adapt.files import Json
from adapt.recipe import Hub
from adapt.recipe.languages import language_name
from adapt.release.authorship import CARD, has_own_card, save_card
from adapt.release.description import RunDescription, load_template, without_folders
from adapt.release.licence import InheritedLicences, Licence
from adapt.release.lineage import Lineage

if TYPE_CHECKING:
    from adapt.data.translation_prompt import TranslationPrompt

# These say where the author keeps, tracks, publishes and tries the run, and not how the result was made.
_UNPUBLISHED_KEYS = {"output": True, "tracking": True, "hub": True, "evaluation": {"prompts"}}
# `scratch` is a model's config, which has no schema here, so any of its values may be a path.
_PATH_KEYS = {"path", "dataset", "base", "instruct", "scratch"}
# The two files of aligned sentences. `data.target` has the name of one, and is a list.
_SIDE_KEYS = {"source", "target"}
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
# Either a code span that names a key of the recipe, which stays, or a character that Markdown reads.
_MARKUP = re.compile(r"(?P<key>`[\w.: ]+`)|[\\`*_\[\]<>|&#~$]")

_TOKENIZER_USAGE = """\
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({name!r}){comment}

ids = tokenizer({text!r})['input_ids']
print(ids, tokenizer.decode(ids, skip_special_tokens=True))"""

_MODEL_USAGE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({name!r}){comment}
model = AutoModelForCausalLM.from_pretrained({name!r})

{generation}"""

_CONTINUATION = """\
inputs = tokenizer({text!r}, return_tensors='pt')
output = model.generate(**inputs, {options})
print(tokenizer.decode(output[0], skip_special_tokens=True))"""

_CHAT = """\
messages = [{{'role': 'user', 'content': {text!r}}}]
inputs = tokenizer.apply_chat_template(
    messages, add_generation_prompt=True, return_dict=True, return_tensors='pt'
)
output = model.generate(**inputs, {options})
reply = output[0, inputs['input_ids'].shape[1]:]
print(tokenizer.decode(reply, skip_special_tokens=True))"""


def write_card(
    folder: Path, run: RunDescription, inherited: InheritedLicences, lineage: Lineage | None = None
) -> None:
    """Write the card and the licence files into the result's folder. An edited card stays as it is."""
    inherited.write_notices(folder)
    if has_own_card(folder):
        log.warning(
            "%s has been edited, so it is kept, and `hub` settings do not change it. "
            "Delete it to get a new card.",
            folder / CARD,
        )
        return
    start_token, prompt = "", None
    if run.is_model:
        from adapt.data.translation_prompt import TranslationPrompt  # It imports transformers, which is slow.

        start_token, prompt = tokenizer.load(folder).missing_start, TranslationPrompt.load(folder)
    lineage = lineage or Lineage.of_result(run, None, None)
    save_card(folder, _render_card(run, inherited, lineage, start_token, prompt))


def _render_card(
    run: RunDescription,
    inherited: InheritedLicences,
    lineage: Lineage,
    start_token: str,
    prompt: "TranslationPrompt | None",
) -> str:
    """`start_token` is what a prompt must begin with. It is empty if the tokenizer adds that itself."""
    from huggingface_hub import ModelCard

    hub = run.recipe.hub
    licence = inherited.of_result(hub.license)
    text = load_template("card.md", finalize=_escape_markdown).render(
        run=run,
        title=hub.repo.rpartition("/")[2] if hub.repo else run.recipe.name,
        findings=findings(run.report),
        licence=licence,
        inherited=inherited,
        lineage=lineage,
        usage=_code_block(_usage(run, start_token, prompt), "python"),
        translation=_translation_usage(run, prompt) if prompt else None,
        start_token=start_token,
        tables=report_tables(run.report),
        warnings=_limits(run.report),
        recipe=_code_block(_public_recipe(run), "yaml"),
    )
    return ModelCard(f"---\n{_metadata(run, licence, lineage)}\n---\n\n{text}").content


def _limits(report: Json) -> list[str]:
    """Return the first sentence of each warning. The rest is advice for the trainer, not for users."""
    # The corpus's warnings are left out, since they may quote private text.
    published = (warning for warning in report["warnings"] if warning not in report["corpus"]["warnings"])
    return [_SENTENCE_END.split(warning)[0] for warning in published]


def _metadata(run: RunDescription, licence: Licence, lineage: Lineage) -> str:
    from huggingface_hub import ModelCardData

    data = run.recipe.data
    sources = [*data.target, *data.parallel, *data.dictionary, *data.corrections, *data.replay]
    if run.is_trained_on("chat"):
        sources += data.chat
    datasets = {without_folders(source.dataset) for source in sources if source.dataset}
    return ModelCardData(
        language=_language_tags(run.recipe.language),
        base_model=_bases_on_the_hub(run),
        datasets=sorted(datasets) or None,
        library_name="transformers",
        pipeline_tag="text-generation" if run.is_model else None,
        tags=["adapt"] if run.is_model else ["adapt", "tokenizer"],
        license=licence.id,
        **licence.details,
        **lineage.to_metadata(),
        **_gate_metadata(run.recipe.hub),
    ).to_yaml()


def _bases_on_the_hub(run: RunDescription) -> str | list[str] | None:
    pairs = ((run.base, run.recipe.base), (run.instruct, run.recipe.instruct))
    # A name that was shortened is a local path, which the Hub cannot link to.
    names = [shown for shown, given in pairs if shown and shown == given]
    if len(names) == 1:
        return names[0]
    return names or None


def _language_tags(codes: Sequence[str]) -> list[str]:
    """Return the codes, then their two-letter forms, by which the Hub's search knows a language."""
    from langcodes import standardize_tag

    # Some codes standardise to a longer tag, such as fa-AF, which the Hub rejects.
    two_letter = [tag for tag in map(standardize_tag, codes) if len(tag) == 2]
    return list(dict.fromkeys([*codes, *two_letter]))


def _gate_metadata(hub: Hub) -> Json:
    """Return the texts of the form on which users ask for access, under the Hub's keys."""
    texts = hub.gate.chosen() if hub.gate else {}
    return {f"extra_gated_{key.replace('button', 'button_content')}": text for key, text in texts.items()}


def _translation_usage(run: RunDescription, prompt: "TranslationPrompt") -> Json:
    first = prompt.targets[0]
    command = shlex.join(["adapt", "translate", run.recipe.hub.repo or ".", "text.txt", "--to", first])
    others = [name for code, name in prompt.languages.items() if code != first]
    return {"command": _code_block(command, "sh"), "other_names": " or ".join(others)}


def _usage(run: RunDescription, start_token: str, prompt: "TranslationPrompt | None") -> str:
    """Return Python code that loads the result, and has it translate or continue the language's own name."""
    repo = run.recipe.hub.repo
    name = repo or "."
    comment = "" if repo else "  # this folder"
    text = language_name(run.recipe.language[0], native=True)
    if not run.is_model:
        return _TOKENIZER_USAGE.format(name=name, comment=comment, text=text)
    is_chat = prompt.chat if prompt else run.is_chat_model
    if prompt:
        is_english = language_name(prompt.pivot) == "English"
        sentence = "The water is cold." if is_english else language_name(prompt.pivot, native=True)
        text, options = prompt.request(sentence, prompt.targets[0]), "max_new_tokens=100, do_sample=False"
    elif is_chat:
        options = "max_new_tokens=100, do_sample=True, temperature=0.8"
    else:
        options = "max_new_tokens=40, do_sample=True"
    template, text = (_CHAT, text) if is_chat else (_CONTINUATION, start_token + text)
    generation = template.format(text=text, options=options)
    return _MODEL_USAGE.format(name=name, comment=comment, generation=generation)


def _public_recipe(run: RunDescription) -> str:
    keys = _shorten_paths(run.recipe.chosen(exclude=_UNPUBLISHED_KEYS))
    if (data := run.recipe.data).parallel or data.dictionary:  # These change the share's default.
        keys["data"]["replay_share"] = data.replay_share
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True).rstrip()


def _shorten_paths(value: Any) -> Any:
    """Drop the folders under `_PATH_KEYS` only, since a prompt or a word may begin with a slash too."""
    if isinstance(value, list):
        return [_shorten_paths(item) for item in value]
    if not isinstance(value, dict):
        return value
    shortened = {}
    for key, item in value.items():
        if key in _PATH_KEYS or (key in _SIDE_KEYS and isinstance(item, str)):
            shortened[key] = without_folders(item)
        elif key == "choices":  # Its keys are a task's answers, and one of those may be "path".
            shortened[key] = item
        else:
            shortened[key] = _shorten_paths(item)
    return shortened


class _Markdown(str):
    """Text that goes into the card unescaped."""


def _code_block(code: str, language: str) -> _Markdown:
    # The fence must be longer than any run of backticks in the code.
    longest = max(map(len, re.findall("`+", code)), default=0)
    fence = "`" * max(3, longest + 1)
    return _Markdown(f"{fence}{language}\n{code}\n{fence}")


def _escape_markdown(value: object) -> str:
    """Jinja passes every value through this, so that a name such as `<b>|x` is shown as it is."""
    if isinstance(value, _Markdown):
        return value
    one_line = " ".join(str(value).split())
    return _MARKUP.sub(lambda match: match["key"] or f"\\{match[0]}", one_line)
