"""A real Ollama on loopback, with a home folder of its own."""

import json
import re
import socket
import time
from contextlib import contextmanager
from subprocess import DEVNULL
from urllib.request import ProxyHandler, build_opener

from tests.projects import finish, free_port, start

GREEDY = {"temperature": 0, "repeat_penalty": 1}


class Ollama:
    def __init__(self, program, home):
        self.program, self.port = program, free_port()
        self.env = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{self.port}", "OLLAMA_NO_CLOUD": "1"}

    @contextmanager
    def serving(self):
        with start(self.program, "serve", env=self.env, stdout=DEVNULL, stderr=DEVNULL) as server:
            try:
                while not self._is_listening():
                    assert server.poll() is None
                    time.sleep(0.1)
                yield self
            finally:
                server.terminate()

    def create(self, folder):
        finish(start(self.program, "create", "model", "-f", folder / "Modelfile", env=self.env))

    def version(self):
        output, _ = finish(start(self.program, "--version", env=self.env))
        return tuple(map(int, re.search(r"(\d+)\.(\d+)", output).groups()))

    def chat(self, messages, tokens=40, sampling=GREEDY, **keys):
        return self._post("chat", {"num_predict": tokens, **sampling}, messages=messages, **keys)

    def ids(self, question):
        """Those of the question in the template, and of a short answer."""
        return self._post("generate", {"num_predict": 1, **GREEDY}, prompt=question)["context"]

    def _post(self, route, options, **keys):
        body = {"model": "model", "stream": False, "options": {"num_thread": 1, **options}, **keys}
        url = f"http://127.0.0.1:{self.port}/api/{route}"
        with build_opener(ProxyHandler({})).open(url, json.dumps(body).encode(), timeout=300) as response:
            return json.load(response)

    def _is_listening(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))
