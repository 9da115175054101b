import pytest

from adapt.errors import AdaptError
from adapt.model.inference import scoring_length


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("{", "not a valid JSON"),
        ('{"model_type": "novel"}', "novel"),
        ('{"model_type": "novel", "auto_map": {"AutoConfig": "own.Config"}}', "custom code"),
    ],
)
def test_an_unusable_config_is_refused_without_a_question(tmp_path, capsys, config, cause):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(AdaptError, match=f"Cannot load .*{cause}"):
        scoring_length(tmp_path, 0, pretrained=True)
    assert capsys.readouterr().out == ""
