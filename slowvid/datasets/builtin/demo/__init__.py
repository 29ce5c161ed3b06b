"""The demos' data sets, which write their own files. Importing this registers them."""

from slowvid.datasets.builtin.demo import (
    drifting_patterns,  # noqa: F401
    moving_digits,  # noqa: F401
    moving_stripes,  # noqa: F401
    pattern_actions,  # noqa: F401
    sliding_digits,  # noqa: F401
    sounding_digits,  # noqa: F401
)
