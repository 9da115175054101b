"""SIB-200 and Belebele by name. The rows here are model-written, in the layouts of their repositories."""

import json

import pytest
import torch
import yaml

from adapt.errors import AdaptError
from adapt.evaluation.benchmarks import load_benchmark, load_tasks
from adapt.evaluation.likelihood import choose_answers
from adapt.evaluation.tasks import Example
from adapt.hub import PinnedHub
from adapt.recipe import Task, dump_recipe, load_recipe

TOPICS = ["entertainment", "geography", "health", "politics", "science/technology", "sports", "travel"]
CONFIGS = ["eng_Latn", "kan_Knda", "swh_Latn", "kas_Arab", "kas_Deva"]


def sib200_repository():
    configs = [
        {"config_name": name, "data_files": [{"split": "test", "path": f"data/{name}/test.tsv"}]}
        for name in CONFIGS
    ]
    files = {"README.md": f"---\n{yaml.safe_dump({'configs': configs})}---\n"}
    for config in CONFIGS:
        for split in ("train", "test"):
            rows = [f"{n}\t{topic}\t{config} {split} {topic[:n]}\n" for n, topic in enumerate(TOPICS, 1)]
            files[f"data/{config}/{split}.tsv"] = "".join(["index_id\tcategory\ttext\n", *rows])
    return {name: text.encode() for name, text in files.items()}


@pytest.fixture
def recipe_with(tmp_path):
    for name, content in sib200_repository().items():
        (tmp_path / "sib200" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sib200" / name).write_bytes(content)
    (tmp_path / "recipe.yaml").write_text("{name: x, language: kan, model: {base: a/b}, data: {target: x}}")

    def recipe_with(tasks, *overrides):
        tasks = tasks.replace("HERE", str(tmp_path))
        return load_recipe(tmp_path / "recipe.yaml", [f"evaluation.tasks={tasks}", *overrides])

    return recipe_with


def test_a_name_stands_for_the_hubs_test_split_and_survives_the_resolved_recipe(recipe_with, tmp_path):
    recipe = recipe_with("[sib200, Belebele, {name: english, type: sib200, data: {config: eng_Latn}}]")
    assert [(task.name, task.data.chosen()) for task in recipe.evaluation.tasks] == [
        ("sib200", {"dataset": "Davlan/sib200", "split": "test"}),
        ("belebele", {"dataset": "facebook/belebele", "split": "test"}),
        ("english", {"dataset": "Davlan/sib200", "split": "test", "config": "eng_Latn"}),
    ]
    (tmp_path / "resolved.yaml").write_text(dump_recipe(recipe))
    assert load_recipe(tmp_path / "resolved.yaml").evaluation == recipe.evaluation


@pytest.mark.parametrize(
    ("overrides", "configs"),
    [
        (["language=kan"], {"sib200": "kan_Knda"}),
        (["language=kn"], {"sib200": "kan_Knda"}),
        (["language=[swa, kan]"], {"sib200/swa": "swh_Latn", "sib200/kan": "kan_Knda"}),
        (["language=kas"], {"sib200": "kas_Arab"}),
        (["language=kas", "data.scripts=Devanagari"], {"sib200": "kas_Deva"}),
    ],
)
def test_a_local_copy_gives_the_test_split_of_each_language(recipe_with, overrides, configs):
    tasks = load_tasks(recipe_with("{name: sib200, data: HERE/sib200}", *overrides), PinnedHub())
    starts = {task.name: {example.prompt[:14] for example in task.examples} for task in tasks}
    assert starts == {name: {f'"{config} test'} for name, config in configs.items()}


@pytest.mark.parametrize(
    ("tasks", "language", "cause"),
    [
        ("sib", "kan", "expected sib200, belebele or the keys of a task of your own"),
        ("{name: sib200, prompt: x}", "kan", "sib200 has its own `prompt`"),
        ("{name: x, type: classification, data: x.tsv, answer: y}", "kan", "`prompt` is required"),
        (
            "{name: sib200, data: HERE/sib200}",
            "gbm",
            "The task sib200: The dataset has no config for the language gbm",
        ),
        ("{name: belebele, data: HERE/sib200}", "kan", "has no file with a name like kan_Knda.jsonl"),
    ],
)
def test_a_fault_is_named(recipe_with, tasks, language, cause):
    with pytest.raises(AdaptError, match=cause):
        load_tasks(recipe_with(tasks, f"language={language}"), PinnedHub())


def test_belebele_is_asked_by_letter(tmp_path):
    row = {"flores_passage": "It rained.", "question": "What fell? ", "correct_answer_num": "3"}
    row |= {f"mc_answer{n}": word for n, word in enumerate(["Snow", "Hail", "Rain", "Ash"], 1)}
    (tmp_path / "kan_Knda.jsonl").write_text(json.dumps(row))
    task = load_benchmark(Task(name="belebele", data=str(tmp_path / "kan_Knda.jsonl")), seed=0)
    prompt = "P: It rained.\nQ: What fell?\nA: Snow\nB: Hail\nC: Rain\nD: Ash\nAnswer:"
    assert (task.examples, task.group) == ((Example(prompt, tuple("ABCD"), 2),), 0)


def test_sib200_takes_the_likeliest_first_token_raw_and_less_its_mean_logit(toy, recipe_with):
    loaded = toy()
    labels = [f" {topic.partition('/')[0]}" for topic in TOPICS]
    # As in a real vocabulary, each label begins with a token of its own. The rest of it must not count.
    loaded.tokenizer.backend.add_tokens([label[:4] for label in labels])
    loaded.model.resize_token_embeddings(loaded.vocab_size + len(labels), mean_resizing=False)
    (task,) = load_tasks(recipe_with("{name: sib200, data: HERE/sib200/data/kan_Knda/test.tsv}"), PinnedHub())

    texts = [f"kan_Knda test {TOPICS[answer][: answer + 1]}" for answer in task.answers]
    prompts = loaded.encode([f'"{text}"\nThis sentence is about the topic of' for text in texts])
    firsts = [ids[0] for ids in loaded.encode(labels)]
    logits = torch.stack([loaded.model(torch.tensor([[0, *ids]])).logits[0, -1, firsts] for ids in prompts])
    raw, centred = logits.argmax(dim=1).tolist(), (logits - logits.mean(dim=0)).argmax(dim=1).tolist()
    assert len(set(firsts)) == 7 and raw != centred
    found = choose_answers(loaded, task, "", reuse_prompt=True)
    assert found == {"answers": centred, "raw": raw, "truncated": 0}
