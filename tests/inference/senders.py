"""Real senders and servers, on loopback."""

import base64
import contextlib
import http.server
import socket
import subprocess
import threading
import time

from tests.support import free_port

PASSWORD = "s3cr%23et"
_LOGIN = "Basic " + base64.b64encode(b"me:s3cr#et").decode()
_MEDIAMTX = """
logLevel: error
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: no
hls: no
webrtc: no
srt: no
authInternalUsers:
- {{user: sender, pass: word, permissions: [action: publish]}}
- {{user: me, pass: "s3cr#et", permissions: [action: read]}}
paths: {{camera: {{}}}}
"""


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ffmpeg(video, target, before=""):
    """It sends the file's packets as they are."""
    command = ["ffmpeg", "-nostdin", "-v", "error", "-y", *before.split(), "-i", video]
    return running([*command, "-c", "copy", *target.split()], stdout=subprocess.PIPE)


@contextlib.contextmanager
def rtsp_server(folder):
    port = free_port()
    (folder / "mediamtx.yml").write_text(_MEDIAMTX.format(port=port))
    with running(["mediamtx", folder / "mediamtx.yml"], cwd=folder) as server:
        while server.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def web_server(pages, context=None, locked=False):
    """`pages` has a status, headers and the parts of a body. Yields the host, and the requests."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(path := self.path.partition("?")[0])
            status, headers, parts = pages[path]
            if locked and self.headers["Authorization"] != _LOGIN:
                status, headers, parts = 401, {"WWW-Authenticate": 'Basic realm="camera"'}, []
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for part in parts:
                    self.wfile.write(part)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
