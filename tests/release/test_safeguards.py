"""What an upload refuses, keeps and removes. The real client runs in this process, against the stand-in."""

import pytest

from adapt.errors import AdaptError
from adapt.files import write_json
from adapt.recipe import Hub, load_recipe
from adapt.release.authorship import save_card
from adapt.release.regressions import regressions
from adapt.release.upload import check_repository, upload
from tests.projects import adapt

PRIVATE, PUBLIC = Hub(repo="me/tiny"), Hub(repo="me/tiny", private=False)


@pytest.fixture
def repository(hub, monkeypatch, tmp_path):
    hub.stand_in(monkeypatch, tmp_path / "home")
    return hub.add_model("me/tiny", private=True)


@pytest.fixture
def result(tmp_path):
    folder = tmp_path / "result"
    folder.mkdir()
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (folder / name).write_text("first")
    save_card(folder, "The first card.")
    return folder


def text_scores(ratio, verdict):
    change = {"difference": 2 * ratio - 2, "interval": None, "verdict": verdict}
    return {
        "base": {"bits_per_byte": 2.0},
        "result": {"bits_per_byte": 2 * ratio, "bits_per_byte_change": change},
    }


def test_a_worse_result_goes_up_only_by_push(repository, copied, capsys):
    report = copied.report()
    for side, scores in text_scores(1.35, "worse").items():
        report["sets"]["target"][side] |= scores
    write_json(copied.output / "report.json", report)
    repository.files |= (before := {"README.md": b"Our own words.", "model.safetensors": b"good weights"})

    assert copied.run(f"output={copied.output}", "hub.repo=me/tiny", "hub.gated=auto") == 2
    errors = capsys.readouterr().err
    assert "2.700 bits per byte against 2.000 (+35.0%)" in errors and f"adapt push {copied.output}" in errors
    assert (repository.files, repository.gated) == (before, False)

    assert adapt("push", copied.output, "hub.repo=me/tiny") == 0
    for name in before:
        assert repository.files[name] == (copied.output / "model" / name).read_bytes()


@pytest.mark.parametrize(
    ("name", "ratio", "verdict", "stops"),
    [
        ("target", 1.01, "worse", True),
        ("target/kan", 1.01, "worse", True),
        ("target", 1.01, "within noise", False),
        ("target", 1.35, "too few to tell", True),
        ("replay", 1.09, "worse", False),
        ("replay", 1.11, "worse", True),
        ("eval/kannada", 1.01, "worse", True),
        ("eval/english", 1.09, "worse", False),
    ],
)
def test_which_losses_on_text_stop_an_upload(finished, name, ratio, verdict, stops):
    corpus = finished.report()["corpus"]
    corpus["eval"] = {"kannada": corpus["target"], "english": corpus["replay"]}
    report = {"corpus": corpus, "sets": {name: text_scores(ratio, verdict)}}
    assert len(regressions(load_recipe(finished.recipe), report)) == stops

    before, after = report["sets"][name].values()
    report |= {"sets": {name: text_scores(0.5, "better")}, "version": 3}
    report["previous"] = {"sets": {name: {"previous": before, "result": after}}}
    found = regressions(load_recipe(finished.recipe), report)
    assert len(found) == stops and all(each.startswith("beside version 2, ") for each in found)


@pytest.mark.parametrize(
    ("config", "score", "verdict", "found"),
    [
        ("kan_Knda", 0.38, "worse", ["the task sib200: 38.0% against 40.0%"]),
        ("kan_Knda", 0.30, "within noise", []),
        ("eng_Latn", 0.38, "worse", []),
        ("eng_Latn", 0.30, "worse", ["the task sib200: 30.0% against 40.0%"]),
    ],
)
def test_which_losses_on_a_task_stop_an_upload(finished, config, score, verdict, found):
    recipe = load_recipe(
        finished.recipe, [f"evaluation.tasks=[{{name: sib200, data: {{config: {config}}}}}]"]
    )
    scores = {"metric": "accuracy", "score": score, "change": {"difference": score - 0.4, "verdict": verdict}}
    assert regressions(recipe, {"sets": {}, "tasks": {"sib200": {"result": scores}}}) == found
    later = {"sets": {}, "version": 2, "previous": {"sets": {}, "tasks": {"sib200": {"result": scores}}}}
    assert regressions(recipe, later) == [f"beside version 1, {each}" for each in found]


def test_a_generated_card_is_replaced_until_its_owner_edits_it(repository, result):
    upload(result, PRIVATE)
    save_card(result, "The second card.")
    upload(result, PRIVATE)
    assert (
        repository.files["README.md"].startswith(b"The second") and "README-adapt.md" not in repository.files
    )

    repository.files["README.md"] = edited = repository.files["README.md"].replace(b"second", b"best")
    save_card(result, "The third card.")
    upload(result, PRIVATE)
    assert repository.files["README.md"] == edited
    assert repository.files["README-adapt.md"].startswith(b"The third")

    upload(result, PRIVATE, replaces_card=True)
    assert (
        repository.files["README.md"].startswith(b"The third") and "README-adapt.md" not in repository.files
    )


def test_the_user_s_card_replaces_only_one_that_was_uploaded_before(repository, result):
    for text in (b"Our words.", b"Our better words."):
        (result / "README.md").write_bytes(text)
        upload(result, PRIVATE)
        assert repository.files["README.md"] == text
    save_card(result, "Another run's card.")
    upload(result, PRIVATE)
    assert repository.files["README.md"] == b"Our better words."

    repository.files["README.md"] = b"Edited on the Hub."
    (result / "README.md").write_text("Our best words.")
    upload(result, PRIVATE)
    assert repository.files["README.md"] == b"Edited on the Hub."


def test_a_card_that_the_user_wrote_first_is_the_one_that_is_pushed(repository, copied):
    (copied.output / "model" / ".card").unlink()
    (copied.output / "model" / "README.md").write_text("Our words.")
    assert copied.run(f"output={copied.output}") == 0
    assert adapt("push", copied.output, "hub.repo=me/tiny") == 0
    assert repository.files["README.md"] == b"Our words."


@pytest.mark.parametrize("place", ["main", "history", "branch", "pull request"])
def test_going_public_shows_no_file_of_anyone_else(repository, result, place):
    secret = {"interviews.txt": b"private"}
    if place == "branch":
        repository.branches["draft"] = secret
    elif place == "pull request":
        repository.pull_requests.append(secret)
    else:
        repository.files |= secret
    upload(result, PRIVATE)
    if place == "history":
        del repository.files["interviews.txt"]
    before = dict(repository.files)
    save_card(result, "The second card.")
    for attempt in (lambda: check_repository(PUBLIC), lambda: upload(result, PUBLIC, replaces_card=True)):
        with pytest.raises(AdaptError, match=r"would also publish interviews\.txt"):
            attempt()
    assert repository.private and repository.files == before


def test_a_repository_with_only_adapt_s_uploads_goes_public(repository, result):
    repository.files[".gitattributes"] = b"*.safetensors filter=lfs"
    upload(result, PRIVATE)
    (result / "model.safetensors").write_text("second")
    upload(result, PUBLIC)
    assert not repository.private and repository.files["model.safetensors"] == b"second"


@pytest.mark.parametrize("size", [10, 200_000], ids=["in git", "in lfs"])
def test_other_formats_stay_only_as_long_as_the_model_does(repository, result, size):
    (result / "model.safetensors").write_bytes(b"a" * size)
    upload(result, PRIVATE)
    stale = {"gguf/tiny-Q4_K_M.gguf", "gguf/Modelfile", "onnx/model.onnx", "pytorch_model.bin"}
    repository.files |= dict.fromkeys([*stale, "paper.pdf"], b"the owner's")
    save_card(result, "The second card.")
    upload(result, PRIVATE)
    assert stale < repository.files.keys()

    (result / "model.safetensors").write_bytes(b"b" * size)
    upload(result, PRIVATE)
    assert repository.files.keys() == {"paper.pdf", *(path.name for path in result.glob("[!.]*"))}
