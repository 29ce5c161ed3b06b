"""From a config to a finished job: the only part of the engine that decides what to build."""
