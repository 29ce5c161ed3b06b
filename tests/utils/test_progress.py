import types

import pytest

from slowvid.datasets.decoder import open_video
from slowvid.utils import progress
from slowvid.utils.progress import Progress, report_position, with_progress
from slowvid.utils.workers import WorkerPool
from tests.datasets.videos import moving_frames, write_video


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def test_a_pipe_gets_ever_rarer_lines_with_the_time_left(clock, capsys):
    for _ in with_progress(range(40), "Scoring", 40):
        clock.seconds += 1
    assert capsys.readouterr() == (
        "",
        "Scoring: 12%, 5 of 40 videos, 0:00:35 left\n"
        "Scoring: 37%, 15 of 40 videos, 0:00:25 left\n"
        "Scoring: 87%, 35 of 40 videos, 0:00:05 left\n",
    )


def test_one_long_video_has_a_time_left_and_never_goes_back(clock, capsys):
    with Progress("Scoring", 1):
        report_position(0.25)
        clock.seconds = 10
        report_position(0.1)
    assert capsys.readouterr().err == "Scoring: 25%, 0 of 1 videos, 0:00:30 left\n"


def test_resumed_work_counts_only_its_own_speed_and_other_ranks_are_silent(
    clock, capsys, monkeypatch
):
    for rank in ("0", "1"):
        monkeypatch.setenv("RANK", rank)
        with Progress("epoch 1/1", 100, "steps", done=50) as resumed:
            clock.seconds += 10
            resumed.advance(10)
    assert capsys.readouterr().err == "epoch 1/1: 60%, 60 of 100 steps, 0:00:40 left\n"


def test_a_worker_reports_how_far_it_has_decoded_its_video(tmp_path, monkeypatch):
    def read_two_fifths(path, heartbeat):
        for number, _ in enumerate(open_video(path)):
            if number in (40, 41):
                yield number
            if number == 41:
                return

    video = str(write_video(tmp_path / "a.mkv", moving_frames(100)))
    reported = []
    with Progress("Scoring", 1) as shown, WorkerPool(read_two_fifths, 60) as pool:
        monkeypatch.setattr(shown, "show_partly_done", reported.append)
        assert list(pool.stream(video)) == [40, 41]
    assert 0.1 < reported[-1] < 0.9
