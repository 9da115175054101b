"""A recipe's tasks, with each named benchmark expanded into a task for each language.

SIB-200 (Adelani et al. 2024) asks for the topic of a sentence, and Belebele (Bandarkar et al. 2024) asks
about a passage. Both name their configs as FLORES-200 does: `kan_Knda`.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import regex

from adapt.errors import AdaptError
from adapt.evaluation.cache import cached
from adapt.evaluation.tasks import LoadedTask, load_task
from adapt.hub import PinnedHub, retried
from adapt.recipe import Recipe, Source, Task


@dataclass(frozen=True)
class _Benchmark:
    prompt: str
    choices: dict[str, str]
    answer: str
    file: str
    """Where a local copy of its repository has the test split of the config `{}`."""
    is_centred: bool = False


_TOPICS = ("entertainment", "geography", "health", "politics", "science/technology", "sports", "travel")
_BENCHMARKS = {
    "sib200": _Benchmark(
        prompt='"{{ text }}"\nThis sentence is about the topic of',
        choices={topic: topic.partition("/")[0] for topic in _TOPICS},
        answer="category",
        file="{}/test.tsv",
        is_centred=True,
    ),
    # As lm-evaluation-harness asks it, so that scores compare with published ones.
    "belebele": _Benchmark(
        prompt="P: {{ flores_passage }}\nQ: {{ question }}\nA: {{ mc_answer1 }}\nB: {{ mc_answer2 }}\n"
        "C: {{ mc_answer3 }}\nD: {{ mc_answer4 }}\nAnswer:",
        choices=dict(zip("1234", "ABCD", strict=True)),
        answer="correct_answer_num",
        file="{}.jsonl",
    ),
}
_CONFIG = regex.compile(r"([a-z]{3}_[A-Z][a-z]{3})(?:/test\.tsv|\.jsonl)$")


def load_tasks(recipe: Recipe, hub: PinnedHub, cache: Path | None = None) -> list[LoadedTask]:
    """Read and check `evaluation.tasks`. What comes from the Hub is pinned, and kept in `cache`."""
    loaded = []
    for task in map(hub.pin_task, recipe.evaluation.tasks):
        if task.type in _BENCHMARKS:
            loaded += [load_benchmark(each, recipe.seed, cache) for each in _by_language(task, recipe, cache)]
        else:
            loaded.append(load_task(task, recipe.seed, cache))
    return loaded


def load_benchmark(task: Task, seed: int, cache: Path | None = None) -> LoadedTask:
    """Load a benchmark whose `data` holds the rows of one language."""
    benchmark = _BENCHMARKS[task.type]
    keys = {"prompt": benchmark.prompt, "choices": benchmark.choices, "answer": benchmark.answer}
    loaded = load_task(task.model_copy(update={"type": "classification", **keys}), seed, cache)
    return (
        replace(loaded, by_first_token=True, group=len(loaded.examples)) if benchmark.is_centred else loaded
    )


def _by_language(task: Task, recipe: Recipe, cache: Path | None) -> Iterator[Task]:
    """Yield the task for each of the recipe's languages, unless its `data` names one language's rows."""
    try:
        sources = _hub_configs(task.data, cache) if task.data.dataset else _local_configs(task)
        if not sources:
            yield task
            return
        for language in recipe.language:
            name = task.name if len(recipe.language) == 1 else f"{task.name}/{language}"
            source = sources[_config_of(language, recipe.data.scripts, sources)]
            yield task.model_copy(update={"name": name, "data": source})
    except AdaptError as error:
        raise AdaptError(f"The task {task.name}: {error}") from error


def _hub_configs(source: Source, cache: Path | None) -> dict[str, Source]:
    def names() -> list[str]:
        from datasets import get_dataset_config_names

        return retried(
            f"The dataset {source.dataset}",
            lambda: get_dataset_config_names(source.dataset, revision=source.revision),
            only_if_quick=True,
        )

    configs = [] if source.config else cached(cache, ["configs", source.dataset, source.revision], names)
    if len(configs) == 1:
        return {}
    return {config: source.model_copy(update={"config": config}) for config in configs}


def _local_configs(task: Task) -> dict[str, Source]:
    """Return the test file of each language in a folder, whose other files must not be read with it."""
    folder, pattern = task.data.path, _BENCHMARKS[task.type].file
    if not (folder and folder.is_dir()) or any(folder.glob("dataset_*.json")):  # From `save_to_disk`.
        return {}
    files = sorted(folder.rglob(Path(pattern.format("*")).name))
    found = {match[1]: path for path in files if (match := _CONFIG.search(path.as_posix()))}
    if not found:
        raise AdaptError(
            f"{folder} has no file with a name like {pattern.format('kan_Knda')}. Name the test split's file."
        )
    return {config: task.data.model_copy(update={"path": path}) for config, path in found.items()}


def _config_of(language: str, scripts: Collection[str], configs: Mapping[str, Source]) -> str:
    from langcodes import Language, standardize_tag

    codes = {config: config.partition("_")[0] for config in configs if regex.match("[a-z]{3}_", config)}
    # Swahili is `swh` there, which a recipe may call `swa` or `sw`.
    found = [config for config, code in codes.items() if code == language] or [
        config
        for config, code in codes.items()
        if standardize_tag(code, macro=True) == standardize_tag(language, macro=True)
    ]
    if len(found) > 1:
        scripts = scripts or [Language.get(language).maximize().script or ""]
        found = [config for config in found if config.partition("_")[2] in scripts] or found
    if len(found) != 1:
        has = f"several configs ({', '.join(found)})" if found else "no config"
        raise AdaptError(
            f"The dataset has {has} for the language {language}. Remove the task, or choose its rows, as in "
            "`data: {config: kan_Knda}` or `data: FILE`."
        )
    return found[0]
