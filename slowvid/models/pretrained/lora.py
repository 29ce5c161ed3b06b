"""Adding LoRA adapters (Hu et al., 2021) to a backbone with `peft`, and merging them again."""

from collections.abc import Sequence

from torch import nn

from slowvid.models.pretrained.backbone import Backbone
from slowvid.utils.errors import UserError, some_of


def add_adapters(
    backbone: Backbone, rank: int, alpha: int, dropout: float, targets: Sequence[str]
) -> None:
    """Freeze the backbone, and add adapters to the layers whose names end in any of `targets`.

    Without `targets`, every linear layer and ungrouped 2-D convolution in the blocks is adapted.
    """
    import peft

    depths = backbone.depths()
    layers = {
        name: layer
        for name, layer in backbone.network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) and getattr(layer, "groups", 1) == 1
    }
    for target in targets:
        if not any(name.endswith(f".{target}") for name in layers):
            known = some_of(sorted({name.rpartition(".")[2] for name in layers}), 20)
            raise UserError(f"MODEL.LORA.TARGETS: no layer is named {target}. There are: {known}.")
    names = list(targets) or [name for name in layers if depths.get(f"{name}.weight", 0) > 0]
    config = peft.LoraConfig(r=rank, lora_alpha=alpha, lora_dropout=dropout, target_modules=names)
    peft.inject_adapter_in_model(config, backbone.network)


def merge_adapters(net: nn.Module) -> None:
    """Add each adapter's update to its layer's weights, and remove the adapter."""
    for parent in list(net.modules()):
        for name, child in list(parent.named_children()):
            if hasattr(child, "lora_A"):
                child.merge()  # type: ignore[operator]
                setattr(parent, name, child.base_layer)
