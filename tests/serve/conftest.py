import shutil

import pytest
import yaml

from adapt.data.translation_prompt import TranslationPrompt
from adapt.recipe import load_recipe
from tests.corpus.translations import SENTENCES, tsv
from tests.projects import Project
from tests.release.conftest import program  # noqa: F401
from tests.tiny_models import CHAT_TEMPLATE, save_base, tiny_model


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A toy run with sentence pairs. Its model translates and chats, but writes nonsense."""
    base = save_base(tmp_path_factory.mktemp("base"), tiny_model(max_position_embeddings=512))
    project = Project.create(tmp_path_factory.mktemp("trained"), base)
    recipe = yaml.safe_load(project.recipe.read_text())
    recipe["data"]["parallel"] = [tsv(project.recipe.parent / "pairs.tsv", SENTENCES[:300], ("en", "kn"))]
    recipe["training"]["stages"] = [{"train": "all", "data": "text", "tokens": 320}]
    project.recipe.write_text(yaml.safe_dump(recipe))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        assert project.run() == 0
    model = project.output / "model"
    TranslationPrompt.of(load_recipe(project.recipe), chat=False).save(model)
    (model / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    return project


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    """A copy of that run's folder, to change at will."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(trained.output, tmp_path / "run")
