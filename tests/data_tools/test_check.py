import csv
import os
import re
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from slowvid.cli import main
from slowvid.data_tools import check as inspection
from tests.datasets.videos import moving_frames, write_video


def check(config, *words):
    main(["check", "--cfg", str(config), "--workers", "2", *words])


def table(folder):
    with open(folder / "videos.csv") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def test_a_sound_data_set_is_summed_up(config, tmp_path, capsys):
    check(config)
    text = capsys.readouterr().out
    for expected in (
        "train: 3 of 3 videos are readable",
        "classes  3: unused (0), run, fast (1), walk (2)",
        "sizes    64x48 (3)",
        "frames   12 to 20, median 16",
        "seconds  0.48 to 0.8, median 0.64",
        "1 shorter than a clip",
        "1 decoded in full",
        "Every video is readable.",
    ):
        assert expected in text
    rows = table(tmp_path / "output/check")
    assert [(row["status"], row["frames"]) for row in rows.values()] == [
        ("ok", str(count)) for count in range(12, 29, 4)
    ]
    sheet = np.asarray(Image.open(tmp_path / "output/check/clips.jpg"))
    assert sheet.shape == (3 * 144, 1024, 3)
    assert all(sheet[top + 16 : top + 144, :512].std() > 30 for top in (0, 144, 288))


def test_spans_are_called_spans_and_a_warning_comes_once(config, tmp_path, capsys, caplog):
    rows = "walk/1.mp4,0,0.2,walk\nwalk/1.mp4,0.2,0.4,walk\n"
    (tmp_path / "data/train.csv").write_text(f"path,start,end,label\n{rows}")
    # The missing video makes `check` read the lists a second time.
    (tmp_path / "data/val.csv").write_text("walk/v.mp4 0\nwalk/gone.mp4 0\n")
    with pytest.raises(SystemExit, match="Found 1 problem"):
        check(config)
    text = capsys.readouterr().out
    assert "train: 2 of 2 spans are readable" in text and "val: 1 of 1 videos" in text
    assert caplog.text.count("classes have no training video") == 1


def test_dark_videos_are_counted_and_measured(config, tmp_path, capsys):
    write_video(tmp_path / "data/walk/1.mp4", np.full((12, 48, 64, 3), 10, np.uint8))
    check(config)
    assert re.search(r"1 dark \(brightness \d+, of 255\); consider", capsys.readouterr().out)
    brightness = {
        path: float(row["brightness"]) for path, row in table(tmp_path / "output/check").items()
    }
    assert brightness.pop("walk/1.mp4") == pytest.approx(10, abs=1.5)
    assert min(brightness.values()) > 100


def test_every_problem_is_listed_in_one_run(config, tmp_path, capsys):
    data = tmp_path / "data"
    (data / "walk/1.mp4").write_bytes(b"")
    (data / "walk/1.avi").unlink()
    cut = data / "run, fast/t.mkv"
    cut.write_bytes(cut.read_bytes()[:-900])
    with pytest.raises(SystemExit, match="Found 3 problem"):
        check(config, "--out", str(tmp_path / "report"))
    text = capsys.readouterr().out
    assert "1.mp4: the file is empty" in text and "t.mkv: the file is cut off" in text
    assert "walk/1.avi" in text
    statuses = [row["status"] for row in table(tmp_path / "report").values()]
    assert statuses == ["unreadable", "ok", "ok", "unreadable"]


@pytest.mark.parametrize("suffix", ["mkv", "ts", "avi"])
def test_damage_that_ffmpeg_goes_past_is_reported(config, tmp_path, suffix):
    name = f"hole.{suffix}"
    path = write_video(tmp_path / "data" / name, moving_frames(90, 96, 128), "mpeg4", {"g": "10"})
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 3000] = bytes(3000)
    path.write_bytes(content)
    (tmp_path / "data/val.csv").write_text(f"{name} 0\n")
    check(config)
    rows = table(tmp_path / "output/check")
    assert [key for key, row in rows.items() if row["status"] == "flawed"] == [name]


def test_lost_frames_and_corrected_pictures_are_counted(config, tmp_path, capsys):
    def with_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = tmp_path / "data/wide.mov"
    write_video(path, moving_frames(9), "mjpeg", pix_fmt="yuvj420p", prepare=with_wide_pixels)
    with av.open(str(path)) as file:
        packet = bytes(list(file.demux(video=0))[4])
    path.write_bytes(path.read_bytes().replace(packet, bytes(len(packet))))
    (tmp_path / "data/val.csv").write_text("wide.mov 0\n")
    check(config)
    assert "1 with non-square pixels, which are made square" in capsys.readouterr().out
    row = table(tmp_path / "output/check")["wide.mov"]
    assert (row["status"], row["frames"], row["width"]) == ("flawed", "9", "128")
    assert "skipped 1 of its 9 frames" in row["cause"]


def test_a_training_video_in_another_split_is_a_problem(config, tmp_path, capsys):
    shutil.copy(tmp_path / "data/walk/1.mp4", tmp_path / "data/walk/v.mp4")
    with pytest.raises(SystemExit, match="Found 1 problem"):
        check(config)
    assert "too: walk/v.mp4. This is data leakage" in capsys.readouterr().out
    (tmp_path / "data/val.csv").write_text("walk/1.mp4 0\n")
    with pytest.raises(SystemExit, match="Found 1 problem"):
        check(config)
    check(config, "DATA.ALLOW_OVERLAP", "True")
    check(config, "TRAIN.EVAL_PERIOD", "0")


def test_its_folder_holds_the_files_of_one_check(config, tmp_path):
    check(config)
    (tmp_path / "data/train.csv").unlink()
    check(config, "TRAIN.ENABLE", "False")
    assert sorted(os.listdir(tmp_path / "output/check")) == ["earlier_output_1", "videos.csv"]
    earlier = os.listdir(tmp_path / "output/check/earlier_output_1")
    assert sorted(earlier) == ["clips.jpg", "videos.csv"]
    assert {row["split"] for row in table(tmp_path / "output/check").values()} == {"val", "test"}


def test_an_output_that_is_not_to_be_written_is_found_first(config, tmp_path, monkeypatch):
    monkeypatch.delattr(inspection, "WorkerPool")
    with pytest.raises(SystemExit, match="Cannot write to"):
        check(config, "--out", str(config / "below_a_file"))
    (tmp_path / "videos.csv").write_text("path,label\n")
    with pytest.raises(SystemExit, match=r"videos\.csv is an input"):
        check(config, "--out", str(tmp_path), "DATA.TRAIN_LIST", str(tmp_path / "videos.csv"))
    assert (tmp_path / "videos.csv").read_text() == "path,label\n"


def test_no_token_is_written_or_printed(config, tmp_path, capsys):
    (tmp_path / "data/val.csv").write_text("unknown://store/a.mp4?token=SECRET 0\n")
    with pytest.raises(SystemExit, match="Found 1 problem"):
        check(config, "DATA.ALLOW_URLS", "True")
    for text in (capsys.readouterr().out, (tmp_path / "output/check/videos.csv").read_text()):
        assert "store/a.mp4" in text and "SECRET" not in text
