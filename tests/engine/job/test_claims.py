"""A result says that the training set shares nothing with the test only where that was checked."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from slowvid.datasets.decoder import open_video
from slowvid.datasets.identity import identify
from slowvid.datasets.identity.content import mark_as_copy
from slowvid.datasets.identity.versions import video_version
from slowvid.inference.prediction.copies import EventClips
from tests.engine.job.support import TEST_ONLY, run, slowvid, write_videos

FIRST = "first/checkpoints/checkpoint_epoch_00002.pyth"
QUICK = ("SOLVER.MAX_EPOCH", 1, "TRAIN.EVAL_PERIOD", 0)
TRAIN_ONLY = (*QUICK, "TEST.ENABLE", False)


def weights_of(folder):
    return f"{folder}/checkpoints/checkpoint_epoch_00001.pyth"


def result_of(folder):
    records = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [record for record in records if record["_type"] == "test_final"][-1]


def score(weights, *data, folder="scored"):
    shutil.rmtree(folder, ignore_errors=True)
    run(folder, *TEST_ONLY, "TEST.CHECKPOINT_FILE_PATH", weights, *data)
    return result_of(folder)


def write_people(folder, seed, **people_by_split):
    """Write lists with a group column. Each person has a red and a blue video."""
    write_videos(folder, range(sum(map(len, people_by_split.values()))), seed)
    number = 0
    for split, people in people_by_split.items():
        rows = ["path,label,group"]
        for person in people:
            rows += [f"{colour}/{number:02d}.mp4,{colour},{person}" for colour in ("blue", "red")]
            number += 1
        Path(folder, f"{split}.csv").write_text("\n".join(rows))
    return "DATA.PATH_TO_DATA_DIR", folder


def without_groups(weights, path):
    """Save the checkpoint as the last release wrote it."""
    content = torch.load(weights)
    del content["seen_data"]
    torch.save(content, path)
    return path


@pytest.mark.slow
def test_groups_are_passed_on_by_fine_tuning_and_averaging():
    run("one", *TRAIN_ONLY, *write_people("day1", 1, train=["anna", "7", "bo", "cy"]))
    start = ("TRAIN.CHECKPOINT_FILE_PATH", weights_of("one"))
    day2 = write_people("day2", 2, train=["di", "ed", "flo", "gil"], test=["Anna", "7.0", "new"])
    with pytest.raises(SystemExit, match=r"2 group\(s\) that .*one.* was trained on: 7\.0, Anna"):
        run("two", *QUICK, *start, *day2)

    run("two", *TRAIN_ONLY, *start, *day2)
    run("three", *TRAIN_ONLY, *start, *write_people("day3", 3, train=["hal", "ida", "jo", "kim"]))
    slowvid("average", "two", "three", "--out", "mean.pyth")
    for seed, person in enumerate(["bo", "ed", "kim"], 4):
        with pytest.raises(SystemExit, match=rf"mean\.pyth was trained on: {person}"):
            score("mean.pyth", *write_people(person, seed, test=[person]))
    strangers = write_people("strangers", 7, test=["lea", "max"])
    assert score("mean.pyth", *strangers)["kept_apart"] == "listed groups"
    assert "shares no listed groups" in Path("scored/stdout.log").read_text()


def test_nothing_is_claimed_that_the_weights_do_not_record():
    people = write_people("people", 1, train=["anna", "bo", "cy", "di"], test=["ed", "flo"])
    run("own", *QUICK, *people)
    assert result_of("own")["kept_apart"] == "listed groups"

    # The videos that the first run trained on had no group column, so they may show anyone.
    run("tuned", *QUICK, *people, "TRAIN.CHECKPOINT_FILE_PATH", FIRST)
    assert result_of("tuned")["kept_apart"] == "videos"
    assert score(without_groups(weights_of("own"), "old.pyth"), *people)["kept_apart"] == "videos"

    torch.save(torch.load(weights_of("own"))["model_state"], "bare.pt")
    assert not score("bare.pt", *people)["kept_apart"]
    assert "shares no" not in Path("scored/stdout.log").read_text()


@pytest.mark.slow
def test_an_old_run_whose_splits_share_a_group_resumes_and_claims_no_groups():
    people = write_people("people", 1, train=["anna", "bo", "cy", "di"], test=["Anna", "flo"])
    with pytest.raises(SystemExit, match="train and test splits share 1 listed groups: Anna"):
        run("old", *QUICK, *people)
    run("old", *TRAIN_ONLY, *people)
    without_groups(weights_of("old"), weights_of("old"))
    for epochs in (2, 3):
        run("old", *people, "TRAIN.EVAL_PERIOD", 0, "SOLVER.MAX_EPOCH", epochs)
    assert result_of("old")["kept_apart"] == "videos"
    run("old", *TEST_ONLY, *people)
    assert result_of("old")["kept_apart"] == "videos"


def test_a_cut_clip_is_known_as_its_video_under_any_name():
    write_videos("long", range(4), seed=1)
    sources = sorted(map(str, Path("long").rglob("*.mp4")))
    for number, source in enumerate(sources):
        event = (0.0, 0.1, Path(source).parent.name, 1.0)
        list(
            EventClips(f"cut{number}", [source]).write(source, open_video(source), [event], 30, int)
        )
        [clip] = Path(f"cut{number}").rglob("*.mp4")
        assert identify([str(clip)]) == identify([source]) and len(open_video(str(clip)).read([0]))
        Path("clips", event[2]).mkdir(parents=True, exist_ok=True)
        clip.rename(f"clips/{event[2]}/renamed{number}.mp4")
    everything = ("DATA.VAL_FRACTION", 0, "DATA.TEST_FRACTION", 0)
    run("on_clips", *TRAIN_ONLY, *everything, "DATA.PATH_TO_DATA_DIR", "clips")
    Path("long/test.csv").write_text("path,label,start,end\nred/00.mp4,red,0,0.1")
    with pytest.raises(SystemExit, match=r"1 of the 1 test videos are.*was trained on"):
        score(weights_of("on_clips"), "DATA.PATH_TO_DATA_DIR", "long")


def test_clips_of_one_video_never_share_cached_features():
    for name, frames in (("first.mp4", b"one"), ("second.mp4", b"two")):
        Path(name).write_bytes(frames)
        mark_as_copy(name, ["videos/red/00.mp4"])
        os.utime(name, (0, 0))  # As after unpacking an archive.
    assert identify(["first.mp4"]) == identify(["second.mp4"])
    assert video_version(["first.mp4"], False) != video_version(["second.mp4"], False)


def test_a_name_or_content_that_recalls_a_training_video_prevents_the_claim():
    write_videos("new", range(6), seed=1)
    shutil.move("new/red/00.mp4", "new/red/match_1.000-2.000.mp4")
    for number in range(4):  # So many copies pass for a placeholder, and are not refused.
        shutil.copy("new/blue/00.mp4", f"new/blue/copy{number}.mp4")
    rows = [f"{path.relative_to('new')},{path.parent.name}" for path in Path("new").rglob("*.mp4")]
    Path("new/train.csv").write_text("\n".join(sorted(rows)))
    run("trained", *TRAIN_ONLY, "DATA.PATH_TO_DATA_DIR", "new")
    for name, source, claim in [
        ("other", "videos/red/00.mp4", "videos"),
        ("match", "videos/red/00.mp4", ""),
        ("copy", "new/blue/00.mp4", ""),
    ]:
        Path(name).mkdir()
        shutil.copy(source, f"{name}/{name}.mp4")
        Path(name, "test.csv").write_text(f"{name}.mp4,red")
        assert score(weights_of("trained"), "DATA.PATH_TO_DATA_DIR", name)["kept_apart"] == claim


def test_the_result_says_when_test_videos_chose_the_checkpoint_or_the_threshold(capsys):
    data = write_people("people", 1, train=["anna", "bo", "cy", "di"], val=["ed", "flo"])
    shutil.copytree("people", "people/copied")
    Path("people/test.csv").write_text("copied/red/04.mp4,red\ncopied/blue/04.mp4,blue")
    rule = ("TRAIN.THRESHOLD_BY", "f1", "MODEL.POSITIVE_CLASS", "red")
    run("chosen", *data, *rule, "TRAIN.BEST_METRIC", "loss", "SOLVER.MAX_EPOCH", 1)
    result = result_of("chosen")
    assert (result["num_chose_weights"], result["num_chose_thresholds"]) == (2, 2)
    log = Path("chosen/stdout.log").read_text()
    assert "2 of the test videos also chose the checkpoint" in log and "chose the threshold" in log
    assert " ".join(capsys.readouterr().out.split()).count("also chose the checkpoint") == 1

    shutil.copy("chosen/checkpoints/checkpoint_best.pyth", "model.pyth")
    run("tuned", *QUICK, *data, "TRAIN.CHECKPOINT_FILE_PATH", "model.pyth")
    result = result_of("tuned")
    assert result["num_chose_weights"] == 2 and "num_chose_thresholds" not in result

    result = score(weights_of("chosen"), *data)  # The last checkpoint, which nothing chose.
    assert result["num_in_validation"] == 2 and "num_chose_weights" not in result

    slowvid("report", "chosen")
    assert "videos that also chose the threshold" in Path("chosen/report.html").read_text()


@pytest.mark.slow
def test_localisation_knows_the_groups_of_its_backbone():
    run("backbone", *TRAIN_ONLY, *write_people("people", 1, train=["anna", "bo", "cy", "di"]))
    write_videos("events", range(2), seed=2)
    for split, number, person in (("train", 0, "ed"), ("test", 1, "anna")):
        rows = [f"{name}/0{number}.mp4,0,0.1,{name},{person}" for name in ("blue", "red")]
        Path(f"events/{split}.csv").write_text("\n".join(["video,start,end,label,group", *rows]))
    config = "TASK_NAME: localisation\nMODEL: {TUNING: frozen}\nNUM_GPUS: 0"
    Path("events.yaml").write_text(config)
    options = ("MODEL.BACKBONE", "backbone", "DATA.PATH_TO_DATA_DIR", "events")
    with pytest.raises(SystemExit, match=r"backbone was trained on: anna"):
        run("localiser", *QUICK, *options, config="events.yaml")


@pytest.mark.slow
def test_cross_validation_claims_no_more_than_its_data_and_weights_allow():
    def claim(folder, *options):
        slowvid("crossval", "--cfg", "c.yaml", "--folds", 2, "OUTPUT_DIR", folder, *QUICK, *options)
        return result_of(folder)["kept_apart"]

    people = write_people("people", 1, train=list("abcdefgh"))
    assert claim("by_person", *people) == "groups"
    assert claim("no_groups") == "videos"
    assert claim("tuned", *people, "TRAIN.CHECKPOINT_FILE_PATH", FIRST) == "videos"
