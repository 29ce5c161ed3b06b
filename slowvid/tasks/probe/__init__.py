"""Training a head on the cached features of a frozen backbone."""

from slowvid.tasks.probe import own_backbone as own_backbone
from slowvid.tasks.probe.features import CachedFeatures
from slowvid.tasks.probe.task import MultiLabelProbe, Probe

__all__ = ["CachedFeatures", "MultiLabelProbe", "Probe"]
