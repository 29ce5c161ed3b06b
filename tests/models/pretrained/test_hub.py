"""Downloads from a small Hub that the test serves itself."""

import hashlib
import http.server
import json
import os
import threading
from pathlib import Path

import pytest

from slowvid.models.pretrained.hub import download
from slowvid.utils.errors import UserError
from tests.models.pretrained.support import FROZEN, ZERO_SHOT, options
from tests.support import ENV, Ranks, records

COMMIT = "a" * 40


class HubHandler(http.server.BaseHTTPRequestHandler):
    """Serves `server.folder` as every model but `someone/gated` and `someone/limited`."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.paths.append(path)
        if "someone/gated" in path:
            self.answer(403, b"", {"X-Error-Code": "GatedRepo"})
        elif "someone/limited" in path:
            self.answer(429, b"")
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": file.name, "size": file.stat().st_size, "oid": COMMIT}
                for file in self.server.folder.iterdir()
            ]
            self.answer(200, json.dumps(entries).encode())
        elif path.startswith("/api/models/"):
            self.answer(200, json.dumps({"id": "someone/model", "sha": COMMIT}).encode())
        elif "/resolve/" in path:
            content = (self.server.folder / path.rpartition("/")[2]).read_bytes()
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}
            self.answer(200, content, headers)
        else:
            self.answer(404, b"")

    do_HEAD = do_GET

    def answer(self, status, content, headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """This process and the ranks that it starts know of no other Hub, and have an empty cache."""
    from huggingface_hub import constants

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.paths = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint, cache = f"http://127.0.0.1:{server.server_port}", str(tmp_path / "hub")
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name, value in {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": cache}.items():
        monkeypatch.setitem(ENV, name, value)
    monkeypatch.setitem(ENV, "NO_PROXY", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def use_hub_of_environment():
    """A rank is forked from a process that may have read these variables already."""
    from huggingface_hub import constants

    constants.ENDPOINT, constants.HF_HUB_CACHE = (
        os.environ["HF_ENDPOINT"],
        os.environ["HF_HUB_CACHE"],
    )
    constants.HUGGINGFACE_CO_URL_TEMPLATE = (
        constants.ENDPOINT + "/{repo_id}/resolve/{revision}/{filename}"
    )
    constants.HF_HUB_OFFLINE = False


@pytest.mark.parametrize(
    ("name", "message"),
    [("someone/gated", "gated model. Accept its licence"), ("someone/limited", "rate limit")],
)
def test_the_hubs_refusal_is_explained(hub, name, message):
    with pytest.raises(UserError, match=message):
        download(name, "main", ["*.json"])


@pytest.mark.parametrize(
    "recipe",
    [pytest.param(FROZEN, marks=pytest.mark.slow), pytest.param(ZERO_SHOT, marks=pytest.mark.long)],
)
def test_all_ranks_together_ask_the_hubs_api_no_more_than_one_does(
    hub, tiny, data, tmp_path, recipe
):
    hub.folder, folder = Path(tiny("xclip").folder), tmp_path / "run"
    short = ["SOLVER.MAX_EPOCH", 1] if recipe == FROZEN else []
    keys = options(recipe, "someone/model", data, "NUM_GPUS", 0, *short)
    Ranks(recipe, folder, *keys, count=2, set_up=use_hub_of_environment).succeed()
    assert records(folder, "test_final")
    api_requests = [path for path in hub.paths if path.startswith("/api/models/")]
    assert sorted(api_requests) == [
        "/api/models/someone/model/revision/main",
        f"/api/models/someone/model/tree/{COMMIT}",
    ]
