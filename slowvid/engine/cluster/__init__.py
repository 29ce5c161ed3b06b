"""Starting a job's processes, connecting them, and noticing when a process is lost.

A rank is one process. A shard is one machine (node), as in PySlowFast's `NUM_SHARDS`.
"""
