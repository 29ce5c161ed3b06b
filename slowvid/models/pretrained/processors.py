"""Loads a `transformers` model's processor and tokenizer, and reads the processor's settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slowvid.models.pretrained.source import ModelSource
from slowvid.models.pretrained.transformers_loading import quiet_transformers
from slowvid.models.spec import InputSpec
from slowvid.utils.errors import UserError

_PROCESSOR_FILES = (
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "processor_config.json",
)
_TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model")
# Maps Pillow's resampling constants to values of `DATA.INTERPOLATION`.
_INTERPOLATIONS = {2: "bilinear_antialiased", 3: "bicubic_antialiased"}


def load_processor(source: ModelSource, class_name: str) -> Any:
    # The defaults of the processor class are no substitute, since published models depart from
    # them.
    folder = source.folder_with(_PROCESSOR_FILES)
    if not folder:
        raise UserError(
            f"{source.name} was saved without its processor, which says how to resize and "
            "normalise frames. Copy preprocessor_config.json (or video_preprocessor_config.json) "
            "into its folder from the model that it was fine-tuned from, or call "
            "processor.save_pretrained(FOLDER) on the processor that it was trained with."
        )
    with quiet_transformers() as transformers:
        return getattr(transformers, class_name).from_pretrained(folder, trust_remote_code=False)


def load_tokenizer(source: ModelSource) -> Any:
    # Without its files, transformers would make a tokenizer to which every word is unknown.
    folder = source.folder_with(_TOKENIZER_FILES)
    if not folder:
        raise UserError(
            f"{source.name} was saved without its tokenizer, so it cannot encode text. Call "
            "tokenizer.save_pretrained(FOLDER) on the tokenizer of the model that it came from."
        )
    with quiet_transformers() as transformers:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def describe_processor(source: ModelSource, processor: Any, offset: float = 0) -> InputSpec:
    """Return the `InputSpec` with which slowvid resizes and normalises as `processor` does.

    `offset` is what the processor subtracts between rescaling and normalising.
    """
    resized = dict(processor.size)
    cropped = dict(processor.crop_size) if processor.do_center_crop else resized
    has_equal_sides = len(set(resized.values())) == 1 and len(set(cropped.values())) == 1
    is_square = "height" in cropped and has_equal_sides
    if not (is_square and processor.do_resize and processor.resample in _INTERPOLATIONS):
        raise UserError(f"slowvid cannot resize as the processor of {source.name} does.")
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    # slowvid's mean and standard deviation are for pixels from 0 to 1. The processor's are for
    # pixels from 0 to `white`.
    white = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    return InputSpec(
        size=cropped["height"],
        short_side=max(resized.values()),
        mean=[round((value + offset) / white, 9) for value in _per_channel(mean)],
        std=[round(value / white, 9) for value in _per_channel(std)],
        interpolation=_INTERPOLATIONS[processor.resample],
        keep_aspect="shortest_edge" in resized,
        crop_rounding="down",
    )


def check_size(
    source: ModelSource, model_input: InputSpec, image_size: int | Sequence[int]
) -> None:
    """Raise an error if the processor's frame size differs from the size that the model takes."""
    height, width = np.broadcast_to(image_size, 2).tolist()
    if not model_input.size == height == width:
        raise UserError(
            f"The processor of {source.name} makes frames of {model_input.size} x "
            f"{model_input.size} pixels, but its config.json describes a model for {height} x "
            f"{width}. Replace its preprocessor_config.json by the one that the model was trained "
            "with."
        )


def _per_channel(values: float | Sequence[float]) -> list[float]:
    return np.broadcast_to(values, 3).tolist()
