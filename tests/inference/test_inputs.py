import os

from slowvid.inference.inputs import list_videos


def test_a_folder_that_cannot_be_listed_is_one_bad_video(tmp_path, monkeypatch):
    for name in ("closed/a.mp4", "open/b.mp4"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    scandir = os.scandir

    def guarded(path):  # Permissions do not stop root.
        if path.rstrip("/").endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert list_videos([str(tmp_path)]) == [f"{tmp_path}/closed", f"{tmp_path}/open/b.mp4"]
    assert list_videos([f"{tmp_path}/closed"]) == [f"{tmp_path}/closed"]
