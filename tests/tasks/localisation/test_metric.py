"""mAP against ActivityNet's and ActionFormer's evaluators, whose results are in the cases."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from slowvid.datasets.events.dataset import distinct
from slowvid.meters.localisation import Matches, SegmentMap, shown_events, temporal_iou

CASES = json.loads(Path(__file__).with_name("metric_cases.json").read_text())


def by_video(rows, case, width):
    videos = sorted({row[0] for row in case["ground_truth"] + case["predictions"]})
    coded = [(v, (a, b, case["classes"].index(label), *s)) for v, a, b, label, *s in rows]
    return [
        np.array([row for v, row in coded if v == it], float).reshape(-1, width) for it in videos
    ]


def fields(truths, predictions, classes, thresholds=(0.5,)):
    table = {"truth": map(torch.tensor, truths), "events": map(torch.tensor, predictions)}
    return SegmentMap(classes, thresholds, 0.3).compute(table)


@pytest.mark.parametrize("evaluator", ["activitynet_evaluator", "actionformer_evaluator"])
@pytest.mark.parametrize("protocol", CASES["thresholds"])
@pytest.mark.parametrize("case", CASES["cases"], ids=lambda case: case["name"])
def test_it_gives_the_published_evaluators_results(case, protocol, evaluator):
    expected, levels = case["expected"][protocol][evaluator], CASES["thresholds"][protocol]
    truths, found = by_video(case["ground_truth"], case, 3), by_video(case["predictions"], case, 4)
    if evaluator == "actionformer_evaluator":  # It cleans the truth as our data set does.
        truths = list(map(distinct, truths))
    matches = Matches(truths, found, len(case["classes"]), levels)
    [precisions] = matches.average_precisions(np.ones((1, len(truths))))
    wanted = np.array([expected["ap"][name] for name in case["classes"]])
    np.testing.assert_allclose(precisions.T, wanted, rtol=0, atol=CASES["tolerance"])
    record = fields(truths, found, case["classes"], levels)
    assert record["map"] == pytest.approx(expected["average_map"], abs=1e-9)
    assert [record[f"map_{round(100 * it)}"] for it in levels] == pytest.approx(expected["map"])


def test_a_class_without_true_events_counts_for_no_other():
    truth, found = np.array([[0.0, 4, 1]]), np.array([[0, 4, 0, 0.9], [9, 12, 1, 0.8]])
    record = fields([truth], [found], "ab")
    assert (record["map"], record["class_ap"], record["event_recall"]) == (0, [None, 0], 0)
    assert fields([truth[:0]], [found], "ab") == {"map": None}


def test_segments_of_no_length_do_not_match():
    assert temporal_iou(np.array([[3.0, 3]]), np.array([[3.0, 3]])) == 0


def test_a_bootstraps_weights_are_repeated_videos():
    case, weights = CASES["cases"][0], np.array([[2, 0, 1], [1, 3, 0], [0, 1, 2]])
    truths, found = by_video(case["ground_truth"], case, 3), by_video(case["predictions"], case, 4)
    weighted = Matches(truths, found, 2, [0.3, 0.7]).average_precisions(weights)
    for counts, precisions in zip(weights, weighted, strict=True):
        drawn = np.repeat(range(3), counts)
        repeated = Matches([truths[n] for n in drawn], [found[n] for n in drawn], 2, [0.3, 0.7])
        np.testing.assert_allclose(
            precisions, repeated.average_precisions(np.ones((1, len(drawn))))[0]
        )


def test_shown_events_are_confident_and_have_no_second_guesses():
    best, other_class, neighbour = [10, 20, 0, 0.9], [11, 20, 1, 0.5], [19, 30, 0, 0.4]
    left_out = [[12, 14, 0, 0.6], [5, 16, 0, 0.5], [0, 90, 0, 0.35], [40, 50, 0, 0.2]]
    ranked = np.array([*left_out, neighbour, other_class, best])
    assert shown_events(ranked, 0.3).tolist() == [best, other_class, neighbour]
