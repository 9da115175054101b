import gc
import os

import pytest

# Before any import that reads them. Tests run two at a time, on toy models that threads only slow down.
os.environ |= {
    "OMP_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "PASSIVE",  # Tests import torch before adapt, which would set this.
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}


@pytest.fixture(autouse=True, scope="module")
def quick_garbage_collection():
    """Accelerate collects after every stage. Walking the libraries' objects took a fifth of a toy run."""
    gc.freeze()


@pytest.fixture(autouse=True)
def on_cpu_unless_marked(request, monkeypatch):
    if request.node.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
    else:
        monkeypatch.setenv("ACCELERATE_USE_CPU", "true")


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    from tests.tiny_models import save_base

    return save_base(tmp_path_factory.mktemp("base"))


@pytest.fixture
def project(tmp_path, tiny_base):
    from tests.projects import Project

    return Project.create(tmp_path, tiny_base)


@pytest.fixture(scope="session")
def finished(tmp_path_factory, tiny_base):
    """The project after an unbroken run in one process. Do not change it."""
    from tests.projects import Project

    project = Project.create(tmp_path_factory.mktemp("finished"), tiny_base)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        assert project.run() == 0
    return project
