"""An empty subclass of each exported task, registered under a new name."""

from slowvid import tasks

#: Every exported task that can be run as it is.
PARENTS = {name: task for name, task in tasks.TASK_REGISTRY if name in tasks.__all__}

for name, parent in PARENTS.items():
    tasks.TASK_REGISTRY.register(type(f"My{name}", (parent,), {"__module__": __name__}))
