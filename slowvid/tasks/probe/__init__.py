"""Training a head on the cached features of a frozen backbone."""

# Importing it registers the backbone family.
from slowvid.tasks.probe import checkpoint_backbone as checkpoint_backbone
from slowvid.tasks.probe.features import CachedFeatures
from slowvid.tasks.probe.task import MultiLabelProbe, Probe

__all__ = ["CachedFeatures", "MultiLabelProbe", "Probe"]
