import json
import sys

import pytest
from gradio_client import Client

from adapt.serve.review import Review
from tests.hub_stand_in import REPO, Hub, Repository, route
from tests.projects import adapt, free_port, start

SPACE = "spaces/me/toy"


class HubWithSpaces(Hub):
    """A Space is kept among the models, with `spaces/` before its name."""

    @route("POST", "/api/repos/create")
    def create(self, body):
        asked = json.loads(body)
        if asked.get("type") == "space":
            assert asked["sdk"] == "gradio"
            asked["organization"] = f"spaces/{asked['organization']}"
        return super().create(json.dumps(asked))

    @route("GET", rf"/api/spaces/{REPO}")
    def space_info(self, body, name):
        return self.info(body, f"spaces/{name}")

    @route("POST", rf"/api/spaces/{REPO}/(preupload|commit)/main")
    def write_to_space(self, body, name, action):
        return getattr(self, action)(body, f"spaces/{name}")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HubWithSpaces() as hub:
        hub.stand_in(monkeypatch, tmp_path / "home")
        yield hub


def push(run, *arguments):
    return adapt("push", run, "hub.repo=me/toy", "--space", *arguments)


def test_a_space_is_private_like_its_model_and_has_no_corrections(hub, run):
    review = Review.open(run)
    review.corrections.add("A private note.", "ಗುಟ್ಟು", review.directions[0], "sentence")
    assert push(run, "--dry-run") == 0 and not hub.models
    assert push(run) == 0
    space = hub.models[SPACE]
    assert space.private and b"\ntorch>=" in space.files["requirements.txt"]
    assert json.loads(space.files["page.json"])["commit"] == hub.models["me/toy"].sha
    for repository in hub.models.values():
        assert not any(b"A private note" in content for content in repository.files.values())

    space.files["adapt/outdated.py"] = b""
    assert push(run) == 0 and "adapt/outdated.py" not in space.files


@pytest.mark.parametrize(
    ("space", "message"),
    [(Repository({"app.py": b""}, private=True), "adapt did not write"), (Repository(), "is public")],
)
def test_an_unsuitable_space_is_refused_before_any_upload(hub, run, capsys, space, message):
    hub.models[SPACE] = space
    assert push(run) == 2 and message in capsys.readouterr().err
    assert list(hub.models) == [SPACE] and not space.commits


@pytest.mark.slow
def test_the_space_runs_on_its_own_files(hub, run, tmp_path):
    assert push(run) == 0
    for name, content in hub.models[SPACE].files.items():
        (tmp_path / "space" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "space" / name).write_bytes(content)
    # Python looks beside a script first, so the Space's own copy of adapt is the one that runs.
    environment = {"GRADIO_SERVER_NAME": "127.0.0.1", "GRADIO_SERVER_PORT": str(free_port())}
    space = start(sys.executable, tmp_path / "space" / "app.py", env=environment, stderr=None)
    try:
        client = Client(space.stdout.readline().strip(), verbose=False)
        assert client.predict("The river is wide.", 0, api_name="/translate")[0]
        assert not any("correct" in name for name in client.view_api(return_format="dict")["named_endpoints"])
        client.close()
    finally:
        space.kill()
        space.communicate()
