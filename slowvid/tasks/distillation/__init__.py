"""Distillation: a student learns from the logits or the features of a frozen teacher."""

# `probe` and `loaded_model`, which loads the teacher, can be imported only in this order.
import slowvid.tasks.probe  # noqa: F401
