import itertools
import threading

import pytest

from slowvid.runtime import read_ahead as module
from slowvid.runtime.read_ahead import batches_ahead, read_ahead


def test_streams_take_turns_and_batches_keep_to_their_size():
    streams = [iter(["aa", "bb", "cc", "dd"]), iter(["ee"])]
    assert list(batches_ahead(streams, 5, len)) == [["aa", "ee"], ["bb", "cc"], ["dd"]]


def test_the_items_before_an_error_come_first():
    def failing():
        yield from (1, 2, 3)
        raise OSError("damaged")

    batches = batches_ahead([failing()], 2)
    assert [next(batches), next(batches)] == [[1, 2], [3]]
    with pytest.raises(OSError, match="damaged"):
        next(batches)


def test_it_reads_ahead_only_so_far_and_closing_ends_the_thread():
    threads, read, is_ahead = threading.active_count(), [], threading.Event()

    def endless():
        for number in itertools.count():
            read.append(number)
            if number == 2:
                is_ahead.set()
            yield number

    items = read_ahead(endless(), items_ahead=2)
    assert next(items) == 0 and is_ahead.wait(60)
    items.close()
    assert len(read) <= 4 and threading.active_count() == threads


def test_a_hung_stream_holds_back_no_item_and_is_interrupted(monkeypatch):
    monkeypatch.setattr(module, "_STALL_SECONDS", 0.01)
    released = threading.Event()

    def hanging():
        yield 1
        released.wait()

    batches = batches_ahead([hanging()], 8, interrupt=released.set)
    assert next(batches) == [1]
    batches.close()
    assert released.is_set()
