"""`gs://` against a small server that the test runs itself, with the real gcsfs."""

import http.server
import json
import subprocess
import sys
import threading
import urllib.parse

import pytest

from tests.support import ENV, ROOT

CONTENT = bytes(range(256))

# gRPC cannot be used after a fork, and its sockets would pass by Python's audit hook.
READ_BEFORE_AND_AFTER_A_FORK = """
import multiprocessing, os, sys
import grpc

def only_this_machine(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        os._exit(3)
    if event == "socket.connect" and arguments[1][0] != "127.0.0.1":
        os._exit(3)

sys.addaudithook(only_this_machine)
for module in (grpc, grpc.aio):
    module.secure_channel = module.insecure_channel = lambda *_, **__: os._exit(4)

import gcsfs  # As a user's own code may have done.
from slowvid.utils.stores import client

def read(start):
    return client.get_range("gs://bucket/a.bin", start, start + 4)

assert client.get("gs://bucket/a.bin") == bytes(range(256))
with multiprocessing.get_context("fork").Pool(2) as workers:
    parts = workers.map_async(read, [0, 100]).get(60)
assert [*parts, read(200)] == [bytes(range(start, start + 4)) for start in (0, 100, 200)]
"""


class StorageHandler(http.server.BaseHTTPRequestHandler):
    """Answers the JSON API's requests for the one object gs://bucket/a.bin."""

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        entry = {"kind": "storage#object", "name": "a.bin", "size": str(len(CONTENT))}
        if "alt=media" in url.query:
            first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
            body = CONTENT[int(first) : int(last) + 1 if last else None]
        elif url.path.endswith("/o/a.bin"):
            body = json.dumps(entry).encode()
        else:
            body = json.dumps({"kind": "storage#objects"}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_forked_workers_read_without_grpc():
    pytest.importorskip("gcsfs")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StorageHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in ENV.items() if "PROXY" not in name.upper()}
        environment["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{server.server_port}"
        # Without a token, gcsfs would look for credentials, and ask Google's metadata server.
        environment["FSSPEC_GCS_TOKEN"] = "anon"
        command = [sys.executable, "-c", READ_BEFORE_AND_AFTER_A_FORK]
        result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
        server.shutdown()
    assert result.returncode == 0, result.stderr
