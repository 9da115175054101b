import sys
import time

from adapt.console import BAR_DELAY
from tests.hub_stand_in import Hub
from tests.projects import finish, start

FETCH = "from adapt.hub import fetch_model; fetch_model('someone/tiny', weights=True)"


class SlowHub(Hub):
    def answer(self, method, path, body):
        if method == "GET" and path.endswith(".safetensors"):
            time.sleep(BAR_DELAY + 0.2)
        return super().answer(method, path, body)


def test_a_download_shows_progress_and_a_cached_model_does_not(tiny_base, tmp_path):
    with SlowHub() as hub:
        hub.add_model("someone/tiny", tiny_base)
        # With this position the client also draws the bars that it keeps for a terminal.
        env = hub.environment(tmp_path) | {"TQDM_POSITION": "-1", "HF_HUB_DISABLE_PROGRESS_BARS": "0"}
        downloading, cached = (finish(start(sys.executable, "-c", FETCH, env=env))[1] for _ in range(2))
    assert "Fetching 5 files" in downloading and "kB" in downloading
    assert cached == ""
