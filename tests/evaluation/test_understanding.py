"""The tasks that held-out sentence pairs give. The sentences are model-written."""

import pytest

from adapt.corpus import Pair
from adapt.evaluation.evaluate import SavedModel, compare_models
from adapt.evaluation.likelihood import choose_answers
from adapt.evaluation.understanding import understanding_tasks
from adapt.hub import PinnedHub
from adapt.model.inference import Setting

SPANISH = [
    Pair("The dog sleeps under the tree.", "El perro duerme bajo el árbol."),
    Pair("My mother is cooking rice today.", "Mi madre cocina arroz hoy."),
    Pair("The children play in the street.", "Los niños juegan en la calle."),
    Pair("The water of the river is cold.", "El agua del río está muy fría."),
    Pair("I want to buy a new house.", "Quiero comprar una casa nueva."),
    Pair("The king lost the long war.", "El rey perdió la larga guerra."),
    Pair("She reads a book every night.", "Ella lee un libro cada noche."),
    Pair("The moon is white and round.", "La luna es blanca y redonda."),
    Pair("We have no money for bread.", "No tenemos dinero para el pan."),
    Pair("The teacher opened the door.", "El maestro abrió la puerta."),
    Pair("My brother works in the city.", "Mi hermano trabaja en la ciudad."),
    Pair("The black cat drinks its milk.", "El gato negro bebe su leche."),
]


def numbered(count, words=6):
    """Pairs that all differ, of several lengths."""
    names = ("".join(chr(ord("a") + int(digit)) for digit in str(number)) for number in range(count))
    return [
        Pair(f"{name}{' rain' * (words + n % 9)}", f"{name}{' ಮಳೆ' * (words + n % 9)}")
        for n, name in enumerate(names)
    ]


def test_a_sentence_with_several_translations_is_asked_once():
    again = [
        SPANISH[0]._replace(target="El perro duerme bajo un árbol."),
        SPANISH[1]._replace(pivot="Mum is cooking some rice today."),
    ]
    assert understanding_tasks(SPANISH + again) == understanding_tasks(SPANISH)


def test_each_sentence_chooses_among_its_own_translation_and_three_of_like_length():
    pairs = numbered(36)
    to_pivot, to_target = understanding_tasks(pairs, 36)
    for task, translations in ((to_pivot, {b: a for a, b in pairs}), (to_target, dict(pairs))):
        for example in task.examples:
            assert example.answer_text == translations[example.prompt.removesuffix("\n")]
            assert len(set(example.choices)) == 4
            assert len({len(choice.split()) for choice in example.choices}) == 1


@pytest.mark.parametrize(
    ("held_out", "count", "examples"),
    [
        (numbered(500), None, [64, 32]),
        (numbered(500, words=40), None, [32, 32]),
        (numbered(500), 400, [400, 200]),
        (numbered(7), None, [4, 4]),
        (numbered(3), None, []),
        (numbered(500), 0, []),
    ],
)
def test_how_many_pairs_are_asked(held_out, count, examples):
    assert [len(task.examples) for task in understanding_tasks(held_out, count)] == examples


@pytest.mark.parametrize(
    "pair",
    [
        Pair("Then Moses went up the mountain.", "Entonces MOSES subió al monte."),
        Pair("The house was built in 1920.", "La casa fue construida en 1920."),
        Pair("“Where is the old black dog?”", "«¿Dónde está el perro negro?»"),
        Pair("Save as", "Guardar el archivo con otro nombre"),
        Pair("The rain has come.\nThe tanks are full.", "Llegó la lluvia.\nHay mucha agua."),
    ],
)
def test_a_pair_that_needs_no_understanding_or_is_no_line_is_left_out(pair):
    assert understanding_tasks([*SPANISH[:3], pair]) == []
    assert understanding_tasks(SPANISH[:4]) != []


def test_a_liking_for_one_candidate_does_not_decide(toy):
    """A model with random weights always likes the shortest."""
    pairs = [pair._replace(pivot=pair.pivot + " x" * 9 * n) for n, pair in enumerate(SPANISH[:4])]
    found = choose_answers(toy(), understanding_tasks(pairs)[0], "", reuse_prompt=True)
    assert found["raw"] == [0] * 4 and len(set(found["answers"])) > 1


@pytest.mark.slow
def test_a_real_model_is_above_chance_on_true_pairs_alone():
    folder = PinnedHub().fetch_model("HuggingFaceTB/SmolLM2-135M", weights=True)
    pivots, targets = zip(*SPANISH, strict=True)
    misaligned = map(Pair, pivots, targets[1:] + targets[:1])
    true, false = (understanding_tasks(pairs)[:1] for pairs in (SPANISH, misaligned))
    found = compare_models(
        {"base": SavedModel(folder, 128)}, Setting.choose("fp32"), texts={}, understanding=true, tasks=false
    )
    assert found["understanding"]["choose_pivot"]["base"]["above_chance"]
    assert not found["tasks"]["choose_pivot"]["base"]["above_chance"]
