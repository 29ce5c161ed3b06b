"""Sweeps: each setting of a grid is trained with each seed, as an ordinary run."""
