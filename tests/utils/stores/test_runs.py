"""Whole jobs and commands, with their data and output in a store."""

import re

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from slowvid.cli import main
from slowvid.utils.errors import UserError
from tests import support
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import TINY, assert_same_state, results, table
from tests.support import Ranks, run_here, wait_for
from tests.utils.stores.server import KEY, SECRET

# 4 steps an epoch.
KEYS = ("TRAIN.DATASET", "kinetics", "TRAIN.BATCH_SIZE", 4, "SOLVER.MAX_EPOCH", 2)
KEYS += ("DATA_LOADER.NUM_WORKERS", 0, "DATA.TEST_FRACTION", 0.3, "TENSORBOARD.ENABLE", True)
KEYS += ("TRAIN.CHECKPOINT_PERIOD", 1)


def start(videos, out, *more):
    return Ranks(TINY, out, *KEYS, "DATA.PATH_TO_DATA_DIR", videos, *more, count=2)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """Holds class folders in `videos`, and an undisturbed run on them in `run`."""
    folder = tmp_path_factory.mktemp("local")
    for number in range(28):
        path = folder / f"videos/{'ab'[number % 2]}/{number}.mp4"
        write_video(path, moving_frames(20, seed=number))
    start(folder / "videos", folder / "run").succeed()
    return folder


@pytest.fixture
def videos(local, s3, bucket):
    s3.put(str(local / "videos"), f"{bucket}/videos", recursive=True)
    return f"{bucket}/videos"


def fetched(s3, run, folder):
    s3.get(run, str(folder), recursive=True)
    return folder


def stop_store_after(step, server, tmp_path, monkeypatch, *job):
    """Return the output of a job whose store went away."""
    (pause := tmp_path / "pause").write_text(str(step))
    monkeypatch.setitem(support.ENV, "PAUSE_FILE", str(pause))
    ranks = start(*job, "HOOKS", "[tests.utils.stores.pause.Pause]")
    wait_for(lambda: not pause.read_text() or not ranks.processes[0].is_alive())
    server.stop()
    pause.unlink()
    assert ranks.wait() == [1, 1], ranks.output
    assert "The store is down" in ranks.output
    assert not re.search("Traceback|takes the place|damaged", ranks.output), ranks.output
    server.start()
    return ranks.output


@pytest.mark.slow
def test_a_run_in_the_store_is_the_local_run(local, videos, s3, bucket, tmp_path, caplog):
    ranks = start(videos, run := f"{bucket}/run", "DATA_LOADER.NUM_WORKERS", 1).succeed()
    copy = fetched(s3, run, tmp_path / "copy")
    assert_same_state(copy, local / "run")
    assert results(copy) == results(local / "run")
    logged = re.findall(r"json_stats: (.*)", (copy / "stdout.log").read_text())
    assert logged == (copy / "metrics.jsonl").read_text().splitlines()
    board = EventAccumulator(str(copy / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("train_epoch/loss")] == [4, 8]
    assert board.Scalars("test_final/top1_acc")

    main(["report", run, "--mistakes", "1"])
    page = s3.cat_file(f"{run}/report.html")
    assert b"data:image/jpeg" in page, caplog.text
    main(["predict", run, f"{videos}/a", "--out", f"{bucket}/scores.csv"])
    main(["predict", str(local / "run"), str(local / "videos/a"), "--out", f"{tmp_path}/here.csv"])
    s3.get_file(f"{bucket}/scores.csv", str(tmp_path / "there.csv"))
    here, there = (
        [list(row.values())[1:] for row in table(tmp_path / f"{name}.csv")]
        for name in ("here", "there")
    )
    assert here == there and len(here) == 14
    stored = b"".join(s3.cat(s3.find(run)).values()) + ranks.output.encode()
    assert KEY.encode() not in stored and SECRET.encode() not in stored


@pytest.mark.slow
def test_a_run_outlives_its_store(local, videos, server, s3, bucket, tmp_path, monkeypatch):
    output = stop_store_after(6, server, tmp_path, monkeypatch, videos, run := f"{bucket}/run")
    assert re.search(r"saved as \S+checkpoint_resume_00000006.pyth instead", output)
    # Shards that have no checkpoint yet may be a running job's, until another takes over.
    s3.pipe_file(shard := f"{run}/checkpoints/checkpoint_resume_00000007.pyth.0a.shards/0", b"0")
    with pytest.raises(UserError, match="Cannot resume"):
        run_here(TINY, run, *KEYS, "DATA.PATH_TO_DATA_DIR", videos, "TRAIN.BATCH_SIZE", 2)
    assert s3.exists(shard)
    output = start(videos, run).succeed().output
    assert "after step 4" in output, output
    s3.invalidate_cache()
    assert not s3.exists(shard)
    copy = fetched(s3, run, tmp_path / "copy")
    assert_same_state(copy, local / "run")
    assert results(copy) == results(local / "run")


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_a_run_saves_when_its_videos_go_away(
    local, videos, server, tmp_path, monkeypatch, strategy
):
    job = videos, tmp_path / "run", "DIST_STRATEGY", strategy
    start(local / "videos", tmp_path / "here", *job[2:]).succeed()
    stop_store_after(6, server, tmp_path, monkeypatch, *job)
    assert "after step 6" in start(*job).succeed().output
    assert_same_state(job[1], tmp_path / "here")


@pytest.mark.long
def test_a_sharded_run_outlives_its_store(local, videos, server, s3, bucket, tmp_path, monkeypatch):
    job = videos, f"{bucket}/run", "DIST_STRATEGY", "fsdp"
    start(local / "videos", tmp_path / "here", *job[2:]).succeed()
    stop_store_after(6, server, tmp_path, monkeypatch, *job)
    output = start(*job).succeed().output
    assert "after step 4" in output, output
    assert_same_state(fetched(s3, job[1], tmp_path / "copy"), tmp_path / "here")
