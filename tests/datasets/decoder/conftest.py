import pytest

from slowvid.datasets.decoder import video_file


@pytest.fixture
def slow_reads(monkeypatch):
    """Gains an entry whenever a file is decoded from its start."""
    paths = []
    decode = video_file.decode_in_order

    def recorded(source, *rest):
        paths.append(source.path)
        return decode(source, *rest)

    monkeypatch.setattr(video_file, "decode_in_order", recorded)
    return paths
