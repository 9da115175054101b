"""OpenMP's threads must sleep when they are idle, however adapt is started."""

import sys

import pytest

from tests.projects import TRAIN, finish, launcher, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads GNU OpenMP's settings")


@pytest.fixture(autouse=True)
def default_policy(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY")
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")


@pytest.mark.parametrize(("policy", "spins"), [(None, 0), ("ACTIVE", 30_000_000_000)])
def test_threads_do_not_spin_unless_the_user_asks(policy, spins):
    env = {"OMP_WAIT_POLICY": policy} if policy else {}
    _, errors = finish(start(sys.executable, "-c", "import adapt, torch", env=env))
    assert f"GOMP_SPINCOUNT = '{spins}'" in errors


@pytest.mark.slow
def test_threads_do_not_spin_under_the_launcher(project):
    _, errors = finish(start(*launcher(1), TRAIN, project.recipe, "--until", "embeddings"))
    assert "GOMP_SPINCOUNT = '0'" in errors
