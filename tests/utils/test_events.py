import itertools
import random

import pytest

from slowvid.utils.events import Event, EventMerger


def windows_of(marks, window=1, stride=1):
    return [
        (n * stride, n * stride + window, {} if mark == "." else {mark: 0.5 + n / 100})
        for n, mark in enumerate(marks)
    ]


def merge_windows(windows, **options):
    merger = EventMerger(**options)
    return [event for window in windows for event in merger.add(*window)] + merger.finish()


def spans(marks, window=1, stride=1, **options):
    return [event[:3] for event in merge_windows(windows_of(marks, window, stride), **options)]


def test_neighbours_join_and_the_score_is_their_mean():
    assert merge_windows(windows_of(".aaa.")) == [Event(1, 4, "a", pytest.approx(0.52))]


def test_overlapping_windows_share_their_overlap():
    assert spans("aabb", window=2) == [(0, 2.5, "a"), (2.5, 5, "b")]


def test_gaps_are_bridged_before_short_events_are_dropped():
    assert spans("a.a..a", gap=1, shortest=3) == [(0, 3, "a")]


def test_an_event_is_known_with_the_first_window_after_it():
    merger = EventMerger()
    assert [len(merger.add(*window)) for window in windows_of("aa..", window=2)] == [0, 0, 1, 0]


def test_nothing_is_joined_across_a_break():
    merger = EventMerger(gap=100)
    merger.add(0, 1, {"a": 1})
    assert merger.finish() == [(0, 1, "a", 1)]
    merger.add(9, 10, {"a": 1})
    assert merger.finish() == [(9, 10, "a", 1)]


@pytest.mark.parametrize("gap", [0, 1, 3])
def test_it_equals_merging_with_all_windows_at_hand(gap):
    marks = random.Random(gap).choices("ab.", k=300)
    expected = []
    for label in "ab":
        places = [n for n, mark in enumerate(marks) if mark == label]
        breaks = [(a, b) for a, b in itertools.pairwise(places) if b - a - 1 > gap]
        firsts, lasts = [places[0], *(b for _, b in breaks)], [*(a for a, _ in breaks), places[-1]]
        expected += [(a, b + 1, label) for a, b in zip(firsts, lasts, strict=True) if b > a]
    assert sorted(spans(marks, gap=gap, shortest=2)) == sorted(expected)
