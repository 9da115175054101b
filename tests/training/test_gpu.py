import pytest
import torch

from tests.projects import ROOT, TRAIN, finish, launcher, start

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.02), ("fp16", 0.02)])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_gpu_learns_what_a_cpu_does(project, finished, precision, tolerance, compiled):
    assert project.run(f"training.precision={precision}", f"training.compile={compiled}") == 0
    assert dict(project.losses()) == pytest.approx(dict(finished.losses()), rel=tolerance)
    assert project.metrics()[-1]["memory_bytes"] == pytest.approx(torch.cuda.max_memory_allocated(), rel=0.5)


@pytest.mark.parametrize("engine", ["ddp", "fsdp2"])
def test_two_gpus_learn_what_a_cpu_does(project, finished, engine):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    config = ROOT / "recipes" / "launch" / f"{engine}.yaml"
    command = (*launcher(1), "--config_file", config, "--num_processes", 2, TRAIN, project.recipe)
    finish(start(*command, env={"ACCELERATE_USE_CPU": "false"}))
    assert dict(project.losses()) == pytest.approx(dict(finished.losses()), rel=1e-3)
