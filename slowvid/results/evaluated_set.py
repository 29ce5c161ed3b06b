"""One evaluation of a run, with everything that the headlines and the findings are made from."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from slowvid.results import headlines
from slowvid.results.classification import ClassificationResults
from slowvid.results.headlines import Headline
from slowvid.results.predictions import Predictions, read_predictions, tested_heads
from slowvid.results.regression import RegressionResults
from slowvid.results.runs import SavedRun
from slowvid.utils.errors import UserError
from slowvid.utils.heads import LabelHead
from slowvid.utils.types import Record


@dataclass
class EvaluatedSet:
    """A run's latest test of one set or, if the run has no test, its validation on that set."""

    run: SavedRun
    #: The set's name, which is empty for an unnamed set.
    name: str
    #: The `test_final` or `val_epoch` record.
    record: Record

    @property
    def is_test(self) -> bool:
        return self.record["_type"] == "test_final"

    @functools.cached_property
    def predictions(self) -> dict[str, Predictions]:
        """The predictions of each head by its name, or under "" those of a model with one head.

        It is empty for a validation, and if the prediction table is missing or damaged.
        """
        if not self.is_test:
            return {}
        heads: Sequence[LabelHead | None] = tested_heads(self.run, self.name)
        try:
            read = {
                head.name if head else "": read_predictions(self.run, self.name, head)
                for head in heads or [None]
            }
        except UserError:
            return {}
        return {name: predictions for name, predictions in read.items() if predictions}

    @functools.cached_property
    def headlines(self) -> list[Headline]:
        """The metrics that sum up the evaluation."""
        predictions = self.predictions.get("")
        if isinstance(predictions, ClassificationResults):
            is_named = bool(self.run.settings.get("MODEL.POSITIVE_CLASS"))
            is_named = is_named or predictions.class_names == ["0", "1"]
            return headlines.classification_headlines(self.record, predictions, is_named)
        if isinstance(predictions, RegressionResults):
            return headlines.regression_headlines(self.record, predictions)
        if predictions:
            return headlines.localisation_headlines(self.record, predictions)
        if by_head := self.classifications:
            return headlines.multi_head_headlines(self.record, by_head)
        return headlines.recorded_headlines(self.record, len(self.run.configured_class_names()))

    @property
    def classifications(self) -> dict[str, ClassificationResults]:
        """Those of `predictions` that are of classes."""
        return {
            head: predictions
            for head, predictions in self.predictions.items()
            if isinstance(predictions, ClassificationResults)
        }

    @property
    def num_videos(self) -> int:
        """The number of videos that were scored, or 0 if that was not recorded."""
        return int(self.record.get("num_videos") or 0)

    @property
    def num_groups(self) -> int:
        """The number of independent samples: groups of videos if there are any, or else videos."""
        return int(self.record.get("num_groups") or self.num_videos)

    @property
    def has_own_videos(self) -> bool:
        """Whether the run trained on the user's own lists or class folders."""
        settings = self.run.training_settings
        return bool(settings.get("TRAIN.ENABLE")) and settings.get("TRAIN.DATASET") == "kinetics"


def evaluated_sets(run: SavedRun) -> list[EvaluatedSet]:
    """Return the latest test of each set or, of a run without a test, the latest validations."""
    records = run.latest("test_final") or run.latest("val_epoch")
    return [EvaluatedSet(run, name, record) for name, record in records.items()]
