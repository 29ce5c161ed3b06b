"""What `--out` may replace, and what happens when it cannot be written."""

import errno
import io
import json
import zipfile

import numpy as np
import onnx
import pytest
import torch

from slowvid.cli import short_errors
from slowvid.cli.printing import say
from slowvid.inference import Window, exporting
from slowvid.inference.exporting import require_exportable_to
from slowvid.inference.prediction.tables import ScoreTable, is_our_csv
from slowvid.tasks import loaded_model as trained
from slowvid.utils.errors import UserError
from tests.engine.runs import table
from tests.inference.support import slowvid

HEADER, ROW = "video,prediction,prediction_name,score_0,score_1", "a.mp4,1,walk,0.25,0.75"
RESULT = {"video": "a.mp4", "top": [{"label": 0, "name": "run", "score": 1.0}], "scores": [1.0]}
THEIRS = {
    "labels.csv": "path,label\na.mp4,walk\n",
    "test_predictions.csv": "video,label,prediction,label_name,prediction_name,score_0\n"
    "a.mp4,0,0,run,run,1.0\n",
    "added_column.csv": f"{HEADER},checked\n{ROW},1\n",
    "unnamed_column.csv": f"{HEADER}\n{ROW},wrong\n",
    "corrected.csv": f"{HEADER}\n{ROW.replace('1,walk', '0,run')}\n",
    "renamed.csv": f"{HEADER}\n{ROW}\n{ROW.replace('walk', 'run')}\n",
    "classes.json": '[\n"run",\n"walk"\n]\n',
    "added_field.json": f"[\n{json.dumps(RESULT | {'checked': True})}\n]\n",
    "model.pt2": "weights",
    "model.onnx": "a graph",
}
# As the first release wrote them.
OURS = {
    "whole.csv": f"{HEADER}\n{ROW}\n",
    "several.csv": 'video,start,end,predictions,score_0,score_1\na.mp4,0.0,2.0,"[0, 1]",0.5,0.9\n',
    "whole.json": f"[\n{json.dumps(RESULT)},\n{json.dumps(RESULT)}\n]\n",
    "empty.csv": "",
}


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(trained, "load_trained", lambda *_: pytest.fail("The work began."))


@pytest.mark.parametrize("name", THEIRS)
def test_a_file_of_another_kind_is_kept(tmp_path, no_work, name):
    (path := tmp_path / name).write_text(THEIRS[name])
    command = ("export", "run") if name.startswith("model") else ("predict", "run", "a.mp4")
    with pytest.raises(SystemExit, match=f"{name} exists"):
        slowvid(*command, "--out", path)
    assert path.read_text() == THEIRS[name]


@pytest.mark.parametrize("name", OURS)
def test_earlier_predictions_are_replaced(tmp_path, checkpoint, videos, name):
    (path := tmp_path / name).write_text(OURS[name])
    slowvid("predict", checkpoint, videos[1], "--out", path)
    [row] = table(path) if name.endswith("csv") else json.loads(path.read_text())
    assert row["video"] == str(videos[1])


@pytest.mark.parametrize("multi_label", [False, True])
def test_any_table_that_we_write_is_recognised(tmp_path, multi_label):
    scores = torch.randint(5, (50, 3), generator=torch.Generator().manual_seed(0)) / 4
    names = ["a,b", "line\nbreak", "return\r", "caf\udce9", "=1", '"']
    results = [(names[n % 6], Window(n, n + 1, row)) for n, row in enumerate(scores)]
    ScoreTable(names[2:5], multi_label, 3, timed=True).write_csv(str(tmp_path / "a.csv"), results)
    with open(tmp_path / "a.csv", "rb") as file:
        assert is_our_csv(file)


def write_graph(path, metadata, producer="pytorch", second_file=False):
    weights = onnx.numpy_helper.from_array(np.zeros(1000, np.float32), "weights")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [weights]))
    model.producer_name = producer
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path, save_as_external_data=second_file, location=f"{path.name}.data")
    return str(path)


def test_exports_of_other_tools_are_kept(tmp_path):
    ours = {exporting.METADATA_KEY: "{}"}
    with zipfile.ZipFile(tmp_path / "theirs.pt2", "w") as archive:
        archive.writestr("theirs/extra/other.json", "{}")
    (tmp_path / "beside.onnx.data").write_text("another graph's weights")
    (tmp_path / "alone.onnx.data").write_text("the weights of a graph that was renamed")
    for path in (
        str(tmp_path / "theirs.pt2"),
        write_graph(tmp_path / "theirs.onnx", {}),
        write_graph(tmp_path / "quantised.onnx", ours, "onnx.quantize"),
        write_graph(tmp_path / "beside.onnx", ours),
        str(tmp_path / "alone.onnx"),
    ):
        with pytest.raises(UserError, match="exists"):
            require_exportable_to(path)
    require_exportable_to(write_graph(tmp_path / "large.onnx", ours, second_file=True))
    assert (tmp_path / "large.onnx.data").exists()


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
def test_an_unwritable_output_is_found_before_the_work(tmp_path, monkeypatch, no_work, words):
    monkeypatch.chdir(tmp_path)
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
