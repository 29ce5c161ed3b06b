"""One job, from its config to its final test. Start reading at `main.py`.

This is the only part of the engine that decides from the config what to build. A function whose
docstring says "Call this on every rank" communicates with the other ranks, and hangs without them.
"""
