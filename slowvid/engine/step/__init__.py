"""One training step on all ranks: forward, backward, the optimizer step and its checks."""
