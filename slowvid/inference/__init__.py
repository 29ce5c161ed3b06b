"""Using a trained model: scores, events and features of new videos."""

from slowvid.inference.actions import KeyFrame
from slowvid.inference.predictor import Predictor
from slowvid.inference.windows import Window
from slowvid.utils.events import Event

__all__ = ["Event", "KeyFrame", "Predictor", "Window"]
