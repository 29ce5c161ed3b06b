import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix
from slowvid.projects.action4d import OnlineRecognizer, load_model
from slowvid.projects.action4d.data.truth import read_truth
from slowvid.projects.action4d.metrics import FrameAccuracy, FrameConfusion, TolerantAccuracy

from slowvid.utils.errors import UserError
from tests.projects.action4d.support import (
    RECIPE,
    dataset,
    small_model,
    small_options,
    write_recording,
)
from tests.support import records, run_here


def truth_of(folder, files, count):
    for name, text in files.items():
        (folder / name).write_text(text, newline="")
    return read_truth(str(folder), sorted(files), np.arange(1, count + 1), 17).tolist()


@pytest.mark.parametrize("text", ["1\n2 0\n3 15\n4 ", "\ufeff1,\r\n2,0\r\n3,15.0\r\n4,\r\n,\r\n"])
def test_result_txt_wins_and_counts_classes_from_one(tmp_path, text):
    assert truth_of(tmp_path, {"result.txt": text, "1_x.txt": "5"}, 4) == [0, 1, 16, 0]


def test_label_files_hold_raw_labels(tmp_path):
    raw = {1: "3 3\n11 7\n\n", 2: "12", 3: "person 13 2", 5: "17\r\n"}
    files = {f"{frame}_a.txt": text for frame, text in raw.items()}
    assert truth_of(tmp_path, files, 6) == [11, 9, 12, 0, 16, 0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"result.txt": "1\n\n3 1\n"}, "line 2: cannot read"),
        ({"result.txt": "labels\n1\n2\n3\n"}, "line 1: cannot read"),
        ({"result.txt": "1\n2 wave\n3\n"}, "line 2: cannot read '2 wave'"),
        ({"result.txt": "1\n2\n3 16\n"}, "line 3: it means class 17"),
        ({"result.txt": "1\n2\n"}, "frames 1 to 2, but there are 1 to 3"),
        ({"2_a.txt": ""}, "2_a.txt: its last line has no integer"),
        ({"2_a.txt": "1", "2_b.txt": "2"}, "gives frame 2 another label"),
    ],
)
def test_bad_ground_truth_is_named(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        truth_of(tmp_path, files, 3)


def test_a_recording_keeps_its_name_and_mistakes_are_named(tmp_path):
    def recordings(folder):
        return dataset(tmp_path, "test", "ACTION4D.ONLINE.RECORDINGS_DIR", folder)

    write_recording(tmp_path / "all/p1", range(8, 13))
    assert recordings("all/p1/").name(0) == recordings("all").name(0) == "p1 frames 10-12"
    write_recording(tmp_path / "short", [1, 2, 4, 5])
    with pytest.raises(UserError, match="has 3 consecutive frames"):
        recordings("short")
    (tmp_path / "all/p1/v--d-30-q-25-frame-9-2.npz").touch()
    with pytest.raises(UserError, match="Give each person a folder"):
        recordings("all")
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="has no files such as"):
        recordings("empty")


@pytest.mark.parametrize("seed", range(3))
def test_frame_metrics_equal_a_slow_statement_of_them(seed):
    rng = np.random.default_rng(seed)
    # Two stretches that join, a gap, a recording whose numbers carry on, and one without truth.
    spans = [("a", 3, 30), ("a", 30, 32), ("a", 33, 50), ("b", 50, 70), ("c", 3, 9)]
    table = {
        "recording": [name for name, _, _ in spans],
        "frames": [list(range(a, b)) for _, a, b in spans],
        "truth": [rng.choice([0, 1, 2, 3, 4, 6, 7, 9], b - a).tolist() for _, a, b in spans],
        "prediction": [rng.integers(10, size=b - a).tolist() for _, a, b in spans],
    }
    table["truth"][-1] = [-1] * 6
    truth, guess = {}, {}
    for name, *columns in list(zip(*table.values(), strict=True))[:-1]:
        for frame, label, prediction in zip(*columns, strict=True):
            truth[name, frame], guess[name, frame] = label, prediction

    def tolerated(name, frame):
        for other in range(frame - 3, frame + 4):
            between = range(min(frame, other), max(frame, other) + 1)
            if (
                all((name, n) in truth for n in between)
                and truth[name, other] == guess[name, frame]
            ):
                return truth[name, frame]
        return guess[name, frame]

    labels = np.array(list(truth.values()))
    versions = {"": list(guess.values()), "tolerant_": [tolerated(*key) for key in truth]}
    accuracy = [pytest.approx(100 * np.mean(labels == it)) for it in versions.values()]
    assert FrameAccuracy().compute(table) == {"frame_acc": accuracy[0], "num_frames": 66}
    assert TolerantAccuracy().compute(table) == {"tolerant_acc": accuracy[1]}
    matrices = FrameConfusion(10).compute(table)
    for prefix, predictions in versions.items():
        expected = confusion_matrix(labels, predictions, labels=range(10), normalize="true")
        assert matrices[f"{prefix}confusion"] == [r.tolist() if r.any() else None for r in expected]


@pytest.mark.parametrize("stretch", [4, 256])
def test_a_test_run_predicts_as_each_window_would_to_the_last_frame(tmp_path, stretch):
    model, weights = small_model(), tmp_path / "action-net-9.pkl"
    torch.save({f"module.{name}": it for name, it in model.state_dict().items()}, weights)
    numbers = [n for n in range(1, 25) if n not in (9, 12)]
    result = "".join(f"{n} {n % 16}\n" for n in range(1, 25))
    frames = {
        "day-p1": write_recording(tmp_path / "recordings/day/p1", numbers, 1, result),
        "unlabelled": write_recording(tmp_path / "recordings/unlabelled", range(1, 6), 2),
    }
    options = ("TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", str(weights))
    options += ("ACTION4D.ONLINE.STRETCH", stretch, "TEST.BATCH_SIZE", 2)
    run_here(RECIPE, tmp_path / "out", *small_options(tmp_path, *options))

    expected = {name: {} for name in frames}
    for name, by_number in frames.items():
        for last in (n for n in by_number if {n - 2, n - 1} <= by_number.keys()):
            window = torch.from_numpy(np.stack([by_number[n] for n in range(last - 2, last + 1)]))
            expected[name][last] = int(model(window[None])[0][0].softmax(-1).sum(0).argmax())
        written = (tmp_path / f"out/predictions/pred-v-{name}.txt").read_text()
        assert written == "".join(f"{n} {label}\n" for n, label in expected[name].items())
    scored = expected["day-p1"]
    assert list(scored) == [*range(3, 9), *range(15, 25)] and len(set(scored.values())) > 1
    (record,) = records(tmp_path / "out", "test_final")
    assert record["num_frames"] == 16
    assert record["frame_acc"] == 100 * sum(c == n % 16 + 1 for n, c in scored.items()) / 16
    assert "not scored" in (tmp_path / "out/stdout.log").read_text()


def test_predictions_get_a_writable_folder_of_their_own(tmp_path):
    write_recording(tmp_path / "recordings/a", range(1, 5))
    (folder := tmp_path / "predictions").mkdir()
    (folder / "pred-v-a.txt").touch()
    assert len(dataset(tmp_path, "test", "OUTPUT_DIR", tmp_path)) == 1
    (folder / "pred-v-b.txt").touch()
    for name, message in (
        ("predictions", r"other recordings: pred-v-b\.txt"),
        ("predictions/pred-v-a.txt", "Cannot write to"),
        ("../recordings", "a name under OUTPUT_DIR"),
    ):
        with pytest.raises(UserError, match=message):
            dataset(
                tmp_path, "test", "OUTPUT_DIR", tmp_path, "ACTION4D.ONLINE.PREDICTIONS_DIR", name
            )


def test_a_recognizer_takes_the_window_that_was_trained_on(tmp_path):
    weights = small_model().state_dict()
    ours = {"format_version": 1, "model_state": weights, "cfg": "DATA: {NUM_FRAMES: 4}"}
    for content, window in ((ours, 4), (weights, 10)):
        torch.save(content, tmp_path / "model")
        assert OnlineRecognizer(load_model(str(tmp_path / "model"))).window == window
