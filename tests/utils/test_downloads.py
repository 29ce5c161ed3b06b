import functools
import http.server
import os
import threading
from pathlib import Path

import pytest

from slowvid.checkpoint import sources
from slowvid.datasets.identity.versions import video_version
from slowvid.utils.files import pathmgr, read_text


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Start a server whose file `latest.mp4` holds a text. Return the file, its URL, the server."""
    for name in ("XDG_CACHE_HOME", "TORCH_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def start(text):
        (folder := tmp_path / f"site {len(servers)}").mkdir()
        write(folder / "latest.mp4", text, modified=1e9)
        handler = functools.partial(QuietHandler, directory=folder)
        servers.append(server := http.server.HTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        return folder / "latest.mp4", f"http://127.0.0.1:{server.server_port}/latest.mp4", server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def write(path, text, modified):
    path.write_text(text)
    os.utime(path, (modified, modified))


def test_each_url_has_its_own_copy_and_no_token_is_stored(serve, tmp_path):
    first, second = serve("one")[1], serve("two")[1]
    urls = first, second, f"{first}?token=SECRET"
    assert [read_text(url) for url in urls] == ["one", "two", "one"]
    assert pathmgr.get_local_path(urls[2]).endswith("latest.mp4")
    for path in (tmp_path / "cache").rglob("*"):
        assert "SECRET" not in str(path) + (path.read_text() if path.is_file() else "")


def test_a_copy_is_kept_until_it_is_damaged_or_the_server_has_another_file(serve):
    file, url, _ = serve("one")
    copy, version = Path(pathmgr.get_local_path(url)), video_version([url], True)
    written = copy.stat().st_ctime_ns
    assert read_text(url) == "one" and copy.stat().st_ctime_ns == written
    copy.write_text("damaged")
    assert read_text(url) == "one" and video_version([url], True) == version
    write(file, "two", modified=5e8)  # An older file of the same size takes its place.
    assert read_text(url) == "two" and video_version([url], True) != version


def test_a_later_job_gets_new_weights_and_an_offline_one_its_copy(serve):
    def read_in_a_new_job():
        sources._download.cache_clear()
        return Path(sources.locate(url)).read_text()

    file, url, server = serve("one")
    assert read_in_a_new_job() == "one"
    write(file, "two", modified=1.1e9)
    assert read_in_a_new_job() == "two"
    file.unlink()
    server.shutdown()
    server.server_close()
    assert read_in_a_new_job() == "two"


def test_a_malformed_url_is_an_error_that_does_not_quote_it(serve):
    with pytest.raises(OSError, match=r"^it is not a valid URL$"):
        pathmgr.get_local_path("http://127.0.0.1:SECRET/a.mp4")
