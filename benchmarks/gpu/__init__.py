"""The GPU benchmark and profile. docs/gpu_benchmark.md says how to run them."""

import slowvid  # noqa: F401  Before torch, as in every command.
