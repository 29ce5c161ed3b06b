import pytest
import torch
from sklearn.metrics import roc_auc_score, top_k_accuracy_score

from slowvid.meters import BinaryAuc, Metric, TopK
from slowvid.meters.meter import Meter, gather
from slowvid.meters.state import MeterState, join_ranks
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.types import Output
from tests.support import on_ranks


def samples(classes):
    generator = torch.Generator().manual_seed(classes)
    scores = torch.rand(50, classes, generator=generator).softmax(1)
    return scores, torch.randint(classes, (50,), generator=generator)


def measure(metrics, scores, labels, ids):
    meter = Meter(metrics)
    for part in torch.tensor(ids, dtype=torch.long).split(7) if ids else []:
        out = Output({"loss": scores[part, 0].mean()}, {"scores": scores[part]})
        meter.update(out, {"label": labels[part]}, part.tolist())
    return meter.epoch_fields(gather(meter.close()))


def on_uneven_shares():
    ids = [list(range(9)), [], list(range(9, 50))][du.get_rank()]
    return measure([TopK([1, 5])], *samples(9), ids), measure([BinaryAuc()], *samples(2), ids)


def test_uneven_ranks_agree_with_scikit_learn():
    many, two = on_ranks(on_uneven_shares, 3)[0]
    scores, labels = samples(9)
    for k in (1, 5):
        accuracy = top_k_accuracy_score(labels, scores, k=k, labels=range(9))
        assert many[f"top{k}_err"] == pytest.approx(100 - 100 * accuracy)
    assert many["loss"] == pytest.approx(float(scores[:, 0].mean()))
    scores, labels = samples(2)
    assert two["auc"] == pytest.approx(roc_auc_score(labels, scores[:, 1]))


def test_auc_is_null_with_a_warning_when_a_class_is_absent(caplog):
    fields = measure([BinaryAuc()], samples(2)[0], torch.ones(50, dtype=torch.long), [0, 1, 2])
    assert fields["auc"] is None and "every sample has label 1" in caplog.text


def test_ties_and_nan_do_not_count_as_right():
    scores = torch.tensor([[0.5, 0.5], [0.5, 0.5], [torch.nan] * 2, [torch.nan] * 2])
    assert measure([TopK([1])], scores, torch.tensor([0, 1, 0, 1]), [0, 1, 2, 3])["top1_err"] == 75


def test_a_sample_counted_twice_is_an_error():
    with pytest.raises(RuntimeError, match="Sample 3 was counted more than once"):
        measure([], *samples(2), [1, 3, 3])


def test_throughput_is_all_samples_over_the_slowest_ranks_time():
    total = join_ranks(
        [MeterState([0, 1, 2], steps=2, seconds=1), MeterState([3], steps=1, seconds=4)]
    )
    assert Meter([], clips_per_sample=10).speed_fields(total, 1)["samples_per_sec"] == 10


def test_a_saved_state_without_a_ranks_own_time_loads():
    saved = {"ids": [0, 1], "tables": [], "sums": {}, "counts": {}, "unreadable": {}}
    saved |= {"steps": 1, "seconds": 4.0, "seconds_waiting": 1.0}
    meter = Meter([])
    meter.load_states([{"window": saved, "closed": saved | {"ids": [2, 3]}}])
    with meter.paused():
        speed = meter.speed_fields(meter.close(), 1)
    assert speed["samples_per_sec_worker"] == speed["samples_per_sec"] > 0


def test_paused_time_and_infinite_norms_are_left_out(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("slowvid.meters.meter.time.perf_counter", lambda: now[0])
    meter = Meter([])
    for number, norm in enumerate(meter.timed([3.0, torch.inf])):
        meter.update(Output(), {}, [number], {"grad_norm": torch.tensor(norm)})
        now[0] += 1
        with meter.paused():
            now[0] += 100
            meter.state_dict()
    total = meter.close()
    assert (total.seconds, total.means()) == (2, {"grad_norm": 3})


def test_rows_of_the_wrong_length_name_the_metric():
    class BatchMean(Metric):
        def rows(self, out, batch):
            return {"mean": out.values["scores"].mean()}

    with pytest.raises(UserError, match=r"BatchMean.rows must give 'mean' one entry"):
        measure([BatchMean()], *samples(2), [0, 1])
