import shutil

from safetensors.torch import load_file

from tests.projects import adapt, same_weights


def test_the_export_of_a_finished_run_is_its_model_with_the_card(finished, tmp_path, capsys):
    assert adapt("export", finished.output, "--to", tmp_path) == 0
    assert f"step {finished.report()['training']['delivered_step']} " in capsys.readouterr().out
    exported = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert exported == {path.name: path.read_bytes() for path in finished.output.glob("model/[!.]*")}
    assert "README.md" in exported


def test_a_checkpoint_takes_the_base_s_licence_along_and_outlives_the_base(
    project, tiny_base, tmp_path, capsys
):
    base = shutil.copytree(tiny_base, tmp_path / "base")
    (base / "LICENSE").write_text("The base's terms.")
    assert project.run(f"model.base={base}", "--until", "training") == 0
    assert adapt("export", project.output, "--to", tmp_path / "early", "--checkpoint", "3") == 0
    assert (tmp_path / "early" / "LICENSE").read_text() == "The base's terms."

    shutil.rmtree(base)
    assert adapt("export", project.output, "--to", tmp_path / "later", "--checkpoint", "3") == 0
    assert "licence files may be missing" in capsys.readouterr().err
    early, later = (load_file(tmp_path / name / "model.safetensors") for name in ("early", "later"))
    assert same_weights(early, later) and not same_weights(early, project.weights())
