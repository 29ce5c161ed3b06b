"""Which results of a model's backbone may be reused, and what identifies them on disk."""

import os
import sys
from typing import Any

from torch import nn

from slowvid.config import CfgNode
from slowvid.config.fingerprint import config_values
from slowvid.config.loading import users_keys
from slowvid.datasets.identity.versions import backbone_code_version, user_code_version
from slowvid.models.pretrained.backbone import Backbone, family_of
from slowvid.models.pretrained.build import source_of
from slowvid.models.pretrained.networks import BackboneModel
from slowvid.models.pretrained.reuse import FeatureReuse
from slowvid.models.pretrained.source import SLOWVID_MODEL_TYPE
from slowvid.runtime.view_cache import ViewCache, feature_cache_folder, view_cache_limit
from slowvid.tasks.base import Task
from slowvid.utils.plugins import import_plugin


def reuse_for_model(cfg: CfgNode, task: Task, net: nn.Module) -> FeatureReuse:
    """Return what a trained network, in eval mode, can reuse. That may be nothing."""
    if cfg.COMPILE or not isinstance(net, BackboneModel):
        return FeatureReuse(None)
    # Code that builds the network in its own way may have changed the backbone.
    builders = (type(task).build_nets, type(net))
    is_built_in = all(builder.__module__.startswith("slowvid.") for builder in builders)
    is_built_in = is_built_in and cfg.MODEL.MODEL_NAME.lower() == "pretrained"
    if net.is_frozen and is_built_in and not cfg.MODEL.FINAL_NORM:
        return reuse_for_backbone(cfg, net.backbone)
    return FeatureReuse(net.backbone)


def reuse_for_backbone(cfg: CfgNode, backbone: nn.Module) -> FeatureReuse:
    """Return what the config's backbone can reuse, if it has its published weights."""
    # A compiled graph cannot stop half way to look for results.
    if cfg.COMPILE or not isinstance(backbone, Backbone):
        return FeatureReuse(None)
    limit = view_cache_limit()
    if not limit:
        return FeatureReuse(backbone)

    def settings() -> list[Any]:
        weight_dtypes = sorted({str(parameter.dtype) for parameter in backbone.parameters()})
        return [backbone_code_version(), backbone_settings(cfg), weight_dtypes]

    folder = os.path.join(feature_cache_folder(cfg.PROBE.CACHE_DIR), "views")
    return FeatureReuse(backbone, ViewCache(folder, limit, settings))


def backbone_settings(cfg: CfgNode) -> list[Any]:
    """Return what identifies the backbone's weights and code."""
    if not cfg.MODEL.BACKBONE:
        return [cfg.MODEL.MODEL_NAME]
    source = source_of(cfg)
    # A slowvid checkpoint may hold a model that the user's code builds.
    projects = source.projects if source.model_type == SLOWVID_MODEL_TYPE else ()
    return [
        repr(source._replace(name="", path="", projects=())),  # The model may be moved or renamed.
        class_settings(family_of(source), cfg),
        user_code_version(import_plugin(name, "PROJECTS") for name in projects),
    ]


def class_settings(cls: type, cfg: CfgNode) -> list[Any]:
    """Return a class's name. For a user's class, add a hash of their code and their options."""
    module_names = [base.__module__ for base in cls.__mro__ if base is not object]
    user_modules = [
        sys.modules[name] for name in module_names if not name.startswith(("slowvid.", "torch."))
    ]
    if not user_modules:
        return [cls.__qualname__]
    user_modules += [import_plugin(name, "PROJECTS") for name in cfg.PROJECTS]
    options = {key: config_values(cfg)[key] for key in sorted(users_keys(cfg))}
    return [cls.__qualname__, user_code_version(user_modules), options]
