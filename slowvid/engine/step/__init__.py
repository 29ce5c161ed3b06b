"""One optimizer step, on all ranks."""
