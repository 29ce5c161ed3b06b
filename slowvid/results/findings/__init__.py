"""Plain sentences about a run's results, each with what to try. Each file holds one check."""
