import http.server
import json
import logging
import sys
import threading

import huggingface_hub
import pytest
import safetensors.torch
import torch
from huggingface_hub import errors

from slowvid.checkpoint import read_weights
from slowvid.utils.errors import UserError


def file_with(number):
    return safetensors.torch.save({"w": torch.tensor(number)})


def number_in(source):
    return read_weights(source)["w"].item()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"") + self.server.withheld))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def start(files):
        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        server.files, server.requests, server.withheld = files, [], 0
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        servers.append(server)
        return server, f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_url_is_downloaded_once_and_sites_are_kept_apart(serve):
    server, first = serve({"/model.pth?dl=1": file_with(1)})
    _, second = serve({"/model.pth?dl=1": file_with(2)})
    assert [number_in(f"{site}/model.pth?dl=1") for site in (first, second, first)] == [1, 2, 1]
    assert len(server.requests) == 1


def test_a_failed_download_is_not_kept(serve):
    server, site = serve({})
    with pytest.raises(UserError, match=r"Cannot download .*/model: .*404"):
        number_in(f"{site}/model")
    server.files["/model"] = b"<html>Please log in</html>"
    with pytest.raises(UserError, match="web page"):
        number_in(f"{site}/model")
    server.files["/model"], server.withheld = file_with(3), 10
    with pytest.raises(UserError, match="Cannot download"):
        number_in(f"{site}/model")
    server.withheld = 0
    assert number_in(f"{site}/model") == 3


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for Hugging Face. Returns the files that were asked for."""
    asked = []

    def download(repository, name, revision):
        asked.append(f"{repository}{f'@{revision}' if revision else ''}/{name}")
        if (sharded := tmp_path / "hub" / repository / str(revision) / name).exists():
            return str(sharded)
        if repository == "far/away":
            raise errors.LocalEntryNotFoundError("offline")
        if name not in ("pytorch_model.bin", "ema/last.pt") or repository == "no/weights":
            raise errors.EntryNotFoundError("absent")
        (tmp_path / "download").write_bytes(file_with(4))
        return str(tmp_path / "download")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


def test_hub_names(hub):
    assert number_in("lab/net.a1_in1k") == number_in("hf://lab/net/ema/last.pt") == 4
    assert hub == [
        "lab/net.a1_in1k/model.safetensors",
        "lab/net.a1_in1k/model.safetensors.index.json",
        "lab/net.a1_in1k/pytorch_model.bin",
        "lab/net/ema/last.pt",
    ]
    with pytest.raises(UserError, match="cannot be reached"):
        number_in("far/away")
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        number_in("no/weights")


def test_a_mistyped_path_does_not_reach_the_hub(hub, tmp_path):
    (tmp_path / "runs").mkdir()
    for path in ("weights/model.pyth", "runs/best", "a/b/c", "./a", "model"):
        with pytest.raises(UserError, match=f"Cannot read {path}: No such file"):
            number_in(path)
    assert hub == []


def test_a_folder_stands_for_its_model_file(tmp_path):
    with pytest.raises(UserError, match="is a folder"):
        number_in(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(file_with(5))
    assert number_in(str(tmp_path)) == 5


def test_a_hub_name_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UserError, match=r"hub extra, or: pip install huggingface_hub"):
        number_in("timm/resnet50.a1_in1k")


@pytest.mark.parametrize(
    ("source", "revision"),
    [
        ("lab/net@v1.0", "v1.0"),
        ("hf://lab/net@v1.0/pytorch_model.bin", "v1.0"),
        ("lab/net@refs/pr/3", "refs/pr/3"),
        ("hf://lab/net@refs/pr/3/pytorch_model.bin", "refs/pr/3"),
        ("hf://lab/net@my%2Fbranch", "my/branch"),
    ],
)
def test_a_hub_name_may_have_a_revision(hub, source, revision):
    assert number_in(source) == 4
    assert hub[-1] == f"lab/net@{revision}/pytorch_model.bin"


def write_shards(folder, **options):
    """As Hugging Face's own library does. Returns the weights."""
    weights = {f"layer{n}.weight": torch.full((50,), float(n)) for n in range(5)}
    folder.mkdir(parents=True)
    huggingface_hub.save_torch_state_dict(weights, folder, max_shard_size=400, **options)
    assert len(list(folder.iterdir())) == 4
    return weights


def test_shards_are_joined_from_a_folder_an_index_a_url_or_the_hub(hub, serve, tmp_path):
    weights = write_shards(folder := tmp_path / "hub/lab/big/v2")
    write_shards(tmp_path / "pickled", safe_serialization=False)
    _, site = serve({f"/a/{file.name}?sig=1": file.read_bytes() for file in folder.iterdir()})
    index = "model.safetensors.index.json"
    for source in (folder, folder / index, "pickled", f"{site}/a/{index}?sig=1", "lab/big@v2"):
        torch.testing.assert_close(dict(read_weights(str(source))), weights)


def test_shards_are_whole_or_refused(tmp_path):
    write_shards(folder := tmp_path / "model")
    first, second, _ = sorted(folder.glob("*.safetensors"))
    with pytest.raises(UserError, match="one of several shards"):
        read_weights(str(first))
    second.write_bytes(first.read_bytes())
    with pytest.raises(UserError, match=f"{second.name} lacks layer2"):
        read_weights(str(folder))
    second.unlink()
    with pytest.raises(UserError, match=f"Cannot read {second}"):
        read_weights(str(folder))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": "../w"}}))
    with pytest.raises(UserError, match="not a file in its own folder"):
        read_weights(str(folder))


@pytest.mark.parametrize("body", [None, b"<html>", b"junk", b'{"a": 1}', file_with(1)[:-2]])
@pytest.mark.parametrize("name", ["model.pth", "my model.pth"])
def test_no_message_holds_a_urls_token(serve, caplog, name, body):
    server, site = serve({f"/{name.replace(' ', '%20')}?sig=SECRET": body})
    with caplog.at_level(logging.INFO, "slowvid"), pytest.raises(UserError) as caught:
        number_in(f"{site}/{name}?sig=SECRET")
    assert server.requests == list(server.files)
    assert "model.pth" in str(caught.value) and "Downloading" in caplog.text
    assert "SECRET" not in f"{caught.value} {caplog.text}"
