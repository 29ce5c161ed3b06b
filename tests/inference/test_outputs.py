"""What becomes of an output that exists already, or that cannot be written."""

import errno
import io
import os
from pathlib import Path

import pytest

from slowvid.cli import short_errors
from slowvid.cli.printing import say
from slowvid.tasks import loaded_model
from slowvid.utils.files import atomic_write
from slowvid.utils.outputs import set_aside
from tests.inference.support import slowvid

MINE = b"my own work"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(loaded_model, "load_trained", lambda *_: pytest.fail("The work began."))


def write_mine(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(MINE)


def files_in(folder):
    return sorted(str(path) for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "words",
    [
        "predict MODEL VIDEO --out out/a.csv",
        "predict MODEL VIDEO --events --out out/a.json",
        "predict MODEL VIDEO --draw out/a.mp4",
        "average MODEL MODEL --out out/a.pyth",
        pytest.param("export MODEL --out out/a.pt2", marks=pytest.mark.slow),
    ],
)
def test_a_command_can_be_repeated_and_loses_nothing(checkpoint, videos, caplog, words):
    command = [{"MODEL": checkpoint, "VIDEO": videos[0]}.get(word, word) for word in words.split()]
    output = Path(command[-1])
    write_mine(output)
    slowvid(*command)
    assert f"Moved the existing {output} into out/earlier_output_1." in caplog.text
    first_result = output.read_bytes()
    slowvid(*command)
    assert Path("out/earlier_output_1", output.name).read_bytes() == MINE != first_result
    assert Path("out/earlier_output_2", output.name).read_bytes() == first_result
    assert output.read_bytes() != MINE and len(files_in("out")) == 3


def test_clips_of_two_commands_are_not_mixed(checkpoint, videos):
    words = ("--events", "--cut", "clips/", "--out", "clips/events.csv")
    slowvid("predict", checkpoint, videos[0], *words)
    first_files = files_in("clips")
    slowvid("predict", checkpoint, videos[1], *words)
    assert files_in("earlier_output_1") == [f"earlier_output_1/{path}" for path in first_files]
    assert set(files_in("clips")) & set(first_files) == {"clips/events.csv"}
    assert len(first_files) > 1


def test_a_command_that_fails_leaves_every_output_in_place(checkpoint):
    outputs = ["out/a.csv", "out/clips/b/old.mp4", "out/drawn/broken.mp4"]
    write_mine("broken.mp4", *outputs)
    words = ("--events", "--out", "out/a.csv", "--cut", "out/clips", "--draw", "out/drawn")
    with pytest.raises(SystemExit, match="1 video"):
        slowvid("predict", checkpoint, "broken.mp4", *words)
    assert files_in("out") == outputs and not list(Path().rglob("earlier_output_*"))
    assert {Path(path).read_bytes() for path in outputs} == {MINE}


def test_files_that_belong_together_are_moved_together():
    write_mine("a.onnx", "a.onnx.data")
    with set_aside(["a.onnx", "a.onnx.data"]):
        Path("a.onnx").write_text("a graph that holds its weights")
    assert files_in(".") == ["a.onnx", "earlier_output_1/a.onnx", "earlier_output_1/a.onnx.data"]


def test_an_output_that_is_written_in_part_keeps_the_earlier_one_too():
    write_mine("frames/0.png", "frames/1.png")
    with pytest.raises(KeyboardInterrupt), set_aside(["frames"]):
        write_mine("frames/0.png")
        raise KeyboardInterrupt
    earlier = ["earlier_output_1/frames/0.png", "earlier_output_1/frames/1.png"]
    assert files_in(".") == [*earlier, "frames/0.png"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict run in/a.mp4 --draw in/a.mp4", "is an input"),
        ("predict run in/a.mp4 --draw link.mp4", "is an input"),
        ("predict run in/a.mp4 --events --cut in", "contains the input"),
        ("predict run /elsewhere.mp4 --events --cut ..", "contains the"),
        ("predict run in/a.mp4 --events --cut a.pt2", "is a file"),
        ("export a.pt2 --out ./a.pt2", "is an input"),
        ("average run a.pt2 --out a.pt2", "is an input"),
        ("average run other --out in", "is a folder"),
    ],
)
def test_an_input_or_the_wrong_kind_of_path_is_no_output(no_work, words, message):
    write_mine("in/a.mp4", "a.pt2")
    os.symlink("in/a.mp4", "link.mp4")
    with pytest.raises(SystemExit, match=message):
        slowvid(*words.split())
    assert files_in(".") == ["a.pt2", "in/a.mp4", "link.mp4"]


def test_a_full_disk_is_reported_with_the_name_of_the_output():
    message = r"Cannot write out/a\.csv: No space"
    with pytest.raises(SystemExit, match=message), short_errors(), atomic_write("out/a.csv"):
        raise OSError(errno.ENOSPC, "No space")


@pytest.mark.parametrize(
    "words",
    [
        "predict run a.mp4 --out file/deep/a.csv",
        "predict run a.mp4 --draw file/drawn",
        "export run --out file/a.pt2",
        "average run other --out file/a.pyth",
        "report run --out file/a.html",
    ],
)
def test_an_unwritable_output_is_found_before_the_work(tmp_path, no_work, words):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="Cannot write to file"):
        slowvid(*words.split())


def test_a_write_that_fails_later_is_a_message_and_a_bug_is_not(tmp_path):
    with pytest.raises(SystemExit, match="Is a directory"), short_errors():
        tmp_path.write_text("")
    with pytest.raises(SystemExit, match=r"Cannot write a\.pyth: No space"), short_errors():
        raise RuntimeError("torch's own") from OSError(errno.ENOSPC, "No space", "a.pyth")
    with pytest.raises(RuntimeError), short_errors():
        raise RuntimeError("a bug") from FileNotFoundError(errno.ENOENT, "optional")


def test_a_name_that_the_terminal_lacks_is_escaped(monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    say("café.mp4")
    assert terminal.buffer.getvalue() == b"caf\\xe9.mp4\n"
