import os
import shutil
import uuid

import pytest

from slowvid.utils.stores import client
from tests import support
from tests.utils.stores.server import KEY, SECRET, Minio


@pytest.fixture(scope="session")
def _minio(tmp_path_factory):
    pytest.importorskip("s3fs")
    if not shutil.which("minio"):
        pytest.skip("needs the program minio")
    minio = Minio(tmp_path_factory.mktemp("minio"))
    minio.start()
    yield minio
    minio.stop()


@pytest.fixture
def server(_minio, monkeypatch, tmp_path):
    """It is running, and is the only store that this process and its ranks know of."""
    for name in [*os.environ]:
        if name.startswith(("AWS_", "FSSPEC_", "SLOWVID_STORE_")):
            monkeypatch.delenv(name)
            monkeypatch.delitem(support.ENV, name, raising=False)
    own = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "SLOWVID_STORE_LEASE_SECONDS": "3"}
    for name, value in {**_minio.environment, **own}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setitem(support.ENV, name, value)
    yield _minio
    if _minio.process.poll() is not None:
        _minio.start()


@pytest.fixture
def s3(server):
    """The test's own client."""
    import s3fs

    return s3fs.S3FileSystem(
        endpoint_url=server.url, key=KEY, secret=SECRET, use_listings_cache=False
    )


@pytest.fixture
def bucket(s3):
    s3.mkdir(name := f"b{uuid.uuid4().hex[:8]}")
    return f"s3://{name}"


@pytest.fixture
def requests(monkeypatch):
    """Gains the method and path of each request that slowvid makes."""
    made, request = [], client._request
    monkeypatch.setattr(client, "_request", lambda *a, **k: made.append(a[:2]) or request(*a, **k))
    return made
