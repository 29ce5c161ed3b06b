"""AVA, and any data like it: key frames with a box and some actions for each person."""

from slowvid.datasets.builtin.ava.dataset import Ava

__all__ = ["Ava"]
