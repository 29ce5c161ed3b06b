import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from slowvid.cli import main
from slowvid.config import load_config
from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets import build_dataset, iter_frames, read_frames
from slowvid.datasets.decoder import open_video
from slowvid.datasets.identity.content import identify
from tests.datasets.videos import moving_frames, numbered_frames, numbers_of, psnr, write_video


def prepare(config, out, *words):
    main(["prepare", "--cfg", str(config), "--out", str(out), "--workers", "2", *words])


def catalogs(config, *overrides):
    cfg = load_config(config, overrides)
    return [build_dataset(cfg, split).catalog for split in ("train", "val", "test")]


def snapshot(folder):
    files = (p for p in folder.rglob("*") if p.is_file() and p.name != ".lock")
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in files}


def frames_of(path):
    return np.stack(list(iter_frames(path)))


def assert_same_data(originals, copies):
    for old, new in zip(originals, copies, strict=True):
        assert (new.class_names, new.labels.tolist()) == (old.class_names, old.labels.tolist())
        for index in range(len(old)):
            assert psnr(frames_of(old.path(index)), frames_of(new.path(index))) > 24
            assert open_video(new.path(index)).index.table.can_skip


def test_the_copy_can_move_and_has_the_same_splits_labels_and_frames(config, tmp_path):
    before = snapshot(tmp_path / "data")
    prepare(config, tmp_path / "copy")
    assert snapshot(tmp_path / "data") == before
    moved = (tmp_path / "copy").rename(tmp_path / "moved")
    assert_same_data(catalogs(config), catalogs(config, "DATA.PATH_TO_DATA_DIR", str(moved)))


def test_the_printed_overrides_select_the_copy(config, tmp_path, capsys):
    data = tmp_path / "data"
    (data / "train.csv").rename(data / "mine.txt")
    (data / "classes.txt").write_text("1\n0\n7\n")
    own = ["DATA.TRAIN_LIST", "mine.txt", "DATA.PATH_PREFIX", str(data)]
    prepare(config, data / "copy", *own)
    printed = shlex.split(capsys.readouterr().out.partition("add: ")[2])
    assert_same_data(catalogs(config, *own), catalogs(config, *own, *printed))


def test_class_folders_keep_their_split(config, tmp_path):
    data = tmp_path / "folders"
    for number in range(10):
        write_video(data / f"{'ab'[number % 2]}/{number}.mp4", moving_frames(3, seed=number))
    own = [
        "DATA.PATH_TO_DATA_DIR",
        str(data),
        "DATA.VAL_FRACTION",
        "0.2",
        "DATA.TEST_FRACTION",
        ".2",
    ]
    with pytest.raises(SystemExit, match="would become a class"):
        prepare(config, data / "copy", *own)
    prepare(config, tmp_path / "copy", *own)
    copies = catalogs(config, "DATA.PATH_TO_DATA_DIR", str(tmp_path / "copy"))
    assert_same_data(catalogs(config, *own), copies)


def test_a_second_run_does_only_what_is_left(config, tmp_path, capsys):
    bad, copy = tmp_path / "data/walk/1.mp4", tmp_path / "copy"
    bad.write_bytes(b"")
    with pytest.raises(SystemExit, match=r"leave out 1 unreadable:\n.*1\.mp4: the file is empty"):
        prepare(config, copy)
    assert len(catalogs(config, "DATA.PATH_TO_DATA_DIR", str(copy))[0]) == 2
    done = snapshot(copy / "videos")
    (copy / "videos/walk/left-by-a-kill.mp4.99.partial").touch()
    shutil.copy(tmp_path / "data/walk/v.mp4", bad)
    prepare(config, copy)
    assert "Encoded 1 video(s), and kept 4" in capsys.readouterr().out
    now = snapshot(copy / "videos")
    assert done.items() < now.items() and len(now) == 5
    write_video(bad, moving_frames(5, seed=9))
    prepare(config, copy)
    assert_same_data(catalogs(config), catalogs(config, "DATA.PATH_TO_DATA_DIR", str(copy)))


def test_folders_that_are_not_its_own_are_refused(config, tmp_path):
    with pytest.raises(SystemExit, match="holds other files"):
        prepare(config, tmp_path / "data")
    prepare(config, tmp_path / "copy")
    with pytest.raises(SystemExit, match="Use the same settings"):
        prepare(config, tmp_path / "copy", "--crf", "30")


def copy_of(path, **settings):
    VideoEncoder(**settings).write(open_video(path), f"{path}.copy.mp4")
    return f"{path}.copy.mp4"


def test_a_copy_is_upright_and_in_the_same_colours(tmp_path):
    frames = np.zeros((3, 48, 96, 3), np.uint8)
    frames[:, :24, :32], frames[:, 24:], frames[:, :24, 32:] = (230, 30, 30), (30, 200, 60), 245
    path = write_video(
        tmp_path / "a.mp4",
        frames,
        options={"qp": "0", "colorspace": "bt709", "color_range": "pc"},
        pix_fmt="yuv444p10le",
        colours={"dst_colorspace": "ITU709", "dst_color_range": "JPEG"},
        prepare=lambda stream: stream.set_display_rotation(90),
    )
    copy = read_frames(copy_of(path, short_side=24, crf=5), [1]).numpy()[0]
    assert copy.shape == (48, 24, 3)
    expected = frames[0, [0, 0, 40], [0, 90, 0]].astype(int)
    assert np.abs(copy[[40, 10, 24], [5, 5, 18]] - expected).max() <= 5


def test_a_copy_keeps_a_variable_rate(tmp_path):
    times = [*range(0, 1000, 100), *range(1000, 2001, 20)]
    path = write_video(tmp_path / "a.mkv", numbered_frames(61), times=times)
    copy = copy_of(path)
    timing = open_video(copy).timing()
    assert timing.onsets / timing.fps * 1000 == pytest.approx(times, abs=0.1)
    assert numbers_of(read_frames(copy, range(61))) == list(range(61))


@pytest.mark.parametrize("count", [1, 2, 20])
def test_a_frame_folder_of_odd_size_becomes_a_video(tmp_path, count):
    (tmp_path / "frames").mkdir()
    for number, pixels in enumerate(numbered_frames(count, 31, 45)):
        Image.fromarray(pixels).save(tmp_path / f"frames/{number}.png")
    copy = copy_of(tmp_path / "frames", fps=12)
    assert open_video(copy).timing() == (count, 12, None)
    assert numbers_of(frames_of(copy)) == list(range(count))


def test_class_names_do_not_become_formulas_in_the_lists(tmp_path):
    names = ["0", "1", "=1+1", "@x"]
    for number in range(12):
        write_video(tmp_path / "data" / names[number % 4] / f"{number}.mp4", moving_frames(2))
    (config := tmp_path / "my.yaml").write_text(f"OUTPUT_DIR: {tmp_path / 'run'}\n")
    source = ("DATA.PATH_TO_DATA_DIR", str(tmp_path / "data"))
    order = ("MODEL.CLASS_NAMES", str(names[::-1]))
    prepare(config, tmp_path / "copy", *source, *order)
    assert not {"=", "@"} & set((tmp_path / "copy/train.csv").read_text())
    old = catalogs(config, *source, *order)[0]
    new = catalogs(config, "DATA.PATH_TO_DATA_DIR", str(tmp_path / "copy"))[0]
    assert new.class_names == old.class_names and new.labels.tolist() == old.labels.tolist()


def test_a_copy_is_known_as_its_original_and_reads_alike(config, tmp_path):
    prepare(config, tmp_path / "copy")
    old = catalogs(config)[0].path(0)
    new = Path(catalogs(config, "DATA.PATH_TO_DATA_DIR", str(tmp_path / "copy"))[0].path(0))
    assert identify([str(new)]) == identify([old])
    marked, frames, timing = new.read_bytes(), frames_of(new), open_video(new).timing()
    shutil.copy(copy_of(old, short_side=256), new)  # As an earlier release left it.
    assert identify([str(new)]) != identify([old])
    assert (frames_of(new) == frames).all() and open_video(new).timing() == timing
    prepare(config, tmp_path / "copy")
    assert new.read_bytes() == marked


def test_no_list_of_an_earlier_run_stays(config, tmp_path):
    prepare(config, tmp_path / "copy")
    (tmp_path / "data/val.csv").unlink()
    prepare(config, tmp_path / "copy", "TRAIN.EVAL_PERIOD", "0")
    assert sorted(path.name for path in tmp_path.glob("copy/*.csv")) == ["test.csv", "train.csv"]


def test_a_folder_takes_its_own_data_after_a_move_and_no_other(config, tmp_path):
    prepare(config, tmp_path / "copy")
    data = (tmp_path / "data").rename(tmp_path / "moved")
    moved = ("DATA.PATH_TO_DATA_DIR", str(data))
    prepare(config, tmp_path / "copy", *moved)
    before = snapshot(tmp_path / "copy")
    for seed, path in enumerate(sorted(data.glob("*/*")), start=20):
        write_video(path, moving_frames(3, seed=seed))
    with pytest.raises(SystemExit, match="holds a copy of other videos"):
        prepare(config, tmp_path / "copy", *moved)
    assert snapshot(tmp_path / "copy") == before
