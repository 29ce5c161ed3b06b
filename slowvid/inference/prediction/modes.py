"""How `slowvid predict` runs a model, for each value of its task's `predicts` attribute."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from slowvid.config import label_heads
from slowvid.config.tasks import PredictionKind
from slowvid.inference.actions import USUAL_DETECTOR, USUAL_STRIDE, ActionFinder
from slowvid.inference.events import EventFinder, EventRule, localised_events
from slowvid.inference.localiser import Localiser
from slowvid.inference.prediction.action_tables import ActionTable
from slowvid.inference.prediction.event_tables import EventTable
from slowvid.inference.prediction.least_sure import PredictorWithFeatures, least_sure
from slowvid.inference.prediction.tables import ScoreTable
from slowvid.inference.prediction.videos import PredictionJob, VideoFunction
from slowvid.inference.windows import WindowPredictor
from slowvid.runtime.reader import Spacing
from slowvid.tasks.loaded_model import LoadedModel
from slowvid.utils.errors import UserError
from slowvid.utils.events import Event

#: The command-line options that merge windows into events, and all the options of events.
MERGE_OPTIONS = ("shortest", "gap")
EVENT_OPTIONS = ("threshold", "labels", "cut", *MERGE_OPTIONS)
_DEFAULT_TOP = 3


@dataclass(frozen=True)
class PredictOptions:
    """The command-line options that decide what is predicted. None stands for the default."""

    #: A window's length, and the step from one window or key frame to the next, in seconds.
    window: float | None
    stride: float | None
    #: How many classes to name in each result.
    top: int | None
    #: Whether a classifier's windows are merged into events.
    events: bool
    event_rule: EventRule
    #: The model that finds people for action detection.
    detector: str | None
    device: str | None
    #: The (x, y, width, height) of the region to look at.
    crop: Sequence[int] | None = None
    #: The change of pixel values up to which a window counts as still.
    skip_still: float = 0
    #: If set, only this many results are kept: those that the model is least sure of.
    least_sure: int | None = None


class PredictionPlan(NamedTuple):
    """What is run on each video, and how the results are written."""

    predict: VideoFunction[Any]
    table: ScoreTable | EventTable | ActionTable
    #: Names the model for the user.
    description: str
    #: Chooses which results to write, and in which order. By default all are written.
    select: Callable[[Iterator[Any]], Iterator[Any]] = iter


class PredictionMode(NamedTuple):
    """A row of `MODES`."""

    #: Completes the message "--OPTION does not apply to ...".
    model_kind: str
    unused_options: Sequence[str]
    takes_live_input: bool
    plan: Callable[[LoadedModel, PredictOptions, PredictionJob], PredictionPlan]


def mode_of(trained: LoadedModel) -> PredictionMode:
    """Return a model's mode. A task that declares none may still define `clip_scores`."""
    return MODES[trained.task.predicts or "scores"]


def score_table(trained: LoadedModel, top: int | None, timed: bool) -> ScoreTable:
    """Return the table for a model's scores. `timed` gives its rows a start and an end."""
    is_regression = trained.task.target_kind == "numbers"
    if is_regression and top:
        raise UserError("--top has no effect in regression, which gives every target.")
    heads = label_heads(trained.cfg)
    return ScoreTable(
        trained.class_names,
        multi_label=trained.task.target_kind == "several labels",
        top=top or (1 if heads else _DEFAULT_TOP),
        timed=timed,
        thresholds=trained.thresholds,
        regression=is_regression,
        heads=heads,
    )


def describe_classifier(trained: LoadedModel) -> str:
    return f"{trained.title}, with {trained.views.clips} x {trained.views.crops} views"


def _plan_scores(
    trained: LoadedModel, options: PredictOptions, job: PredictionJob
) -> PredictionPlan:
    trained.require("scores")
    is_timed = bool(options.window or options.stride or options.events)
    finder = EventFinder(trained, options.event_rule) if options.events else None
    table = score_table(trained, options.top, is_timed)
    spacing = Spacing(options.window, options.stride) if is_timed else None
    if options.least_sure:
        if table.regression:
            raise UserError("--least-sure needs class scores, and regression has none.")
        trained.require("features")
    model_class = PredictorWithFeatures if options.least_sure else WindowPredictor
    model = model_class(trained, options.device).with_options(options.crop, options.skip_still)
    predict_windows = job.windows(model, spacing, table)
    if options.least_sure:
        select = functools.partial(least_sure, table=table, count=options.least_sure)
        return PredictionPlan(predict_windows, table, describe_classifier(trained), select)
    if finder is None:
        return PredictionPlan(predict_windows, table, describe_classifier(trained))

    def find_events(video: str) -> Iterator[Event]:
        return finder.events(predict_windows(video))

    return PredictionPlan(job.events(find_events), EventTable(), describe_classifier(trained))


def _plan_boxes(
    trained: LoadedModel, options: PredictOptions, job: PredictionJob
) -> PredictionPlan:
    detector = options.detector or USUAL_DETECTOR
    table = score_table(trained, options.top, timed=False)
    finder = ActionFinder(trained, detector, options.device)
    return PredictionPlan(
        job.actions(finder, options.stride or USUAL_STRIDE, table),
        ActionTable(table),
        f"{trained.title}, on the people that {detector} finds",
    )


def _plan_segments(
    trained: LoadedModel, options: PredictOptions, job: PredictionJob
) -> PredictionPlan:
    localiser = job.resources.enter_context(Localiser(trained, options.device, job.timeout))
    localiser.set_options(options.crop, options.skip_still)
    find_events = localised_events(localiser, trained, options.event_rule)
    table = EventTable(lists_every_video=True)
    return PredictionPlan(job.events(find_events), table, trained.title)


MODES: dict[PredictionKind, PredictionMode] = {
    "scores": PredictionMode(
        "a classifier. It is for an action detection model",
        unused_options=["detector"],
        takes_live_input=True,
        plan=_plan_scores,
    ),
    "boxes": PredictionMode(
        "an action detection model",
        unused_options=[
            "window",
            "clips",
            "crops",
            "crop",
            "skip_still",
            "events",
            "least_sure",
            *EVENT_OPTIONS,
        ],
        takes_live_input=False,
        plan=_plan_boxes,
    ),
    "segments": PredictionMode(
        "a localisation model",
        unused_options=[
            "window",
            "stride",
            "top",
            "draw",
            "detector",
            "least_sure",
            *MERGE_OPTIONS,
        ],
        takes_live_input=False,
        plan=_plan_segments,
    ),
}
