import pytest
import torch
from slowvid.projects.refvos import MaskIoU, PrecisionAtIoU
from slowvid.projects.refvos.canvas import restored_mask

from slowvid.tasks import Output


def scores(*pairs):
    """Each pair has the predicted and the true range of pixels, in a picture of 40."""

    def masks(ranges):
        return [torch.tensor([[pixel in span for pixel in range(40)]]) for span in ranges]

    predicted, truth = map(masks, zip(*pairs, strict=True))
    out, batch = Output(values={"masks": predicted}), {"truth": truth}
    metrics = MaskIoU(), PrecisionAtIoU()
    return {k: v for it in metrics for k, v in it.compute(it.rows(out, batch)).items()}


def test_cases_worked_out_on_paper():
    found = scores(
        (range(3), range(1, 4)),  # 2 / 4 reaches 0.50 only.
        (range(7), range(10)),  # 7 / 10 reaches the five from 0.50 to 0.70.
        (range(19), range(20)),  # 19 / 20 reaches all ten.
        (range(3), range(5, 8)),  # 0 / 6.
    )
    assert found == pytest.approx(
        {
            "overall_iou": 28 / 40,
            "mean_iou": (0.5 + 0.7 + 0.95) / 4,
            "precision5": 3 / 4,
            "precision6": 2 / 4,
            "precision7": 2 / 4,
            "precision8": 1 / 4,
            "precision9": 1 / 4,
            "precision_mAP": (1 + 5 + 10) / 40,
        },
        abs=1e-6,
    )


def test_empty_masks():
    assert set(scores(((), ())).values()) == {1}
    for pair in ((range(5), ()), ((), range(5))):
        assert max(scores(pair).values()) < 1e-6
    mixed = scores(((), ()), (range(1), range(4)))
    assert (mixed["mean_iou"], mixed["overall_iou"]) == pytest.approx((0.625, 0.25), abs=1e-6)


def test_foreground_is_above_half_the_highest_probability_inside_the_frame():
    square = torch.full((4, 4), 0.99)
    square[1:3] = torch.tensor([[0.4, 0.21, 0.19, 0.01], [0.01, 0.01, 0.01, 0.3]])
    assert restored_mask(square.logit(), (2, 4)).int().tolist() == [[1, 1, 0, 0], [0, 0, 0, 1]]
    assert not restored_mask(square.logit(), (2, 4), threshold=0.5).any()
