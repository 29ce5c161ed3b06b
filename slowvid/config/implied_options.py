"""The values that a config implies by lacking an option, because it was written without it.

PySlowFast's files, and runs that slowvid saved without `TEST.SINGLE_CLIP`, take one test clip
from the start of a video, and one crop of a frame list from the left.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from slowvid.config.layers import is_pyslowfast_config, is_saved_config, split_into_layers
from slowvid.config.sources import Setting

SINGLE_VIEW_KEYS = ("TEST.SINGLE_CLIP", "TEST.SINGLE_CROP")
PICTURE_KEYS = ("DATA.WHOLE_PICTURE", "DATA.BRIGHTEN", "DATA.AS_DISPLAYED")
#: How a stored run that lacks one of these options behaved: it was tested in float32, saw a centre
#: crop of the stored pixels, and read its lists without the strict checks.
WITHOUT_THE_OPTION: Mapping[str, Any] = {
    "TEST.DTYPE": "float32",
    **dict.fromkeys(PICTURE_KEYS, False),
    "DATA.STRICT_TABLES": False,
}


def implied_by_stored_run(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that a stored run's config implies, given its values by dotted key."""
    lacking = {key: value for key, value in WITHOUT_THE_OPTION.items() if key not in values}
    return _single_views(values) | lacking


def _single_views(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the `SINGLE_VIEW_KEYS` values that such a config implies and does not set.

    `values` are the config's values by dotted key. A config that tests on several clips or crops
    implies nothing, so that a later override such as `--clips 1` gets the central view.
    """

    def in_any_set(key: str) -> list[Any]:
        """Return the option's values at the top level of the config and in each of `SETS`."""
        return [value for name, value in values.items() if f".{name}".endswith(f".{key}")]

    implied = {}
    clip_counts = in_any_set("TEST.NUM_ENSEMBLE_VIEWS")
    listed_counts = values.get("TEST.NUM_TEMPORAL_CLIPS")
    if isinstance(listed_counts, list):
        clip_counts += listed_counts
    offset_sampling = in_any_set("DATA.USE_OFFSET_SAMPLING") or [False]
    # A count of -1 stands for several tests, of which the first has one clip.
    if (1 in clip_counts or -1 in clip_counts) and not all(offset_sampling):
        implied["TEST.SINGLE_CLIP"] = "start"
    test_sets = in_any_set("TEST.DATASET") + in_any_set("TRAIN.DATASET")
    may_be_frame_list = any(name and str(name).lower() != "kinetics" for name in test_sets)
    has_one_crop = 1 in in_any_set("TEST.NUM_SPATIAL_CROPS")
    if has_one_crop and may_be_frame_list and not values.get("MODEL.BACKBONE"):
        implied["TEST.SINGLE_CROP"] = "left"
    return {key: value for key, value in implied.items() if key not in values}


def with_implied_options(settings: Sequence[Setting]) -> list[Setting]:
    """Return the settings, with the options that each PySlowFast file or saved config implies."""
    result = []
    for layer in split_into_layers(settings):
        if is_pyslowfast_config(layer) or is_saved_config(layer):
            values = {setting.key: setting.value for setting in layer}
            is_stored = is_saved_config(layer)
            implied = implied_by_stored_run(values) if is_stored else _single_views(values)
            for key, value in implied.items():
                result.append(layer[0]._replace(key=key, value=value, text=str(value)))
        result += layer
    return result
