"""Loads a LoRA adapter that PEFT saved, by merging the adapter into its base model."""

from typing import Any

from torch import Tensor

from slowvid.models.pretrained.source import ModelSource
from slowvid.utils.errors import UserError, some_of

# PEFT puts this before the name of each of the model's tensors.
_PREFIX = "base_model.model."
_ADVICE = (
    "Load it with PEFT as you trained it, and save the merged model with "
    "model.merge_and_unload().save_pretrained(FOLDER), together with its processor."
)


def adapted_config(adapter: ModelSource) -> dict[str, Any]:
    """Return the contents of config.json for the model in which the adapter was trained.

    PEFT saves a new classifier's weights, but neither its number of classes nor their names.
    """
    assert adapter.base is not None
    config = adapter.config
    auto_mapping = adapter.adapter_config.get("auto_mapping") or {}
    trained_class = auto_mapping.get("base_model_class", "")
    classifier = _read_weights(adapter).get(f"{_PREFIX}classifier.weight")
    if classifier is None:
        return config | {"architectures": [trained_class]}
    if adapter.folder_with(["config.json"]) != adapter.path:
        # The config is the base model's, so its classes describe the replaced classifier.
        stale_keys = ("id2label", "label2id", "problem_type")
        config = {key: value for key, value in config.items() if key not in stale_keys}
        config["num_labels"] = len(classifier)
    return config | {"architectures": [trained_class or f"{adapter.model_type}ForClassification"]}


def replaced_weights(adapter: ModelSource) -> set[str]:
    """Return the names of the tensors that the adapter holds, as the base model would name them."""
    return {name.removeprefix(_PREFIX) for name in _read_weights(adapter)}


def merge_adapter(adapter: ModelSource, network: Any) -> Any:
    """Return `network` with the adapter added to its weights."""
    import peft

    settings = adapter.adapter_config
    # With a megatron_config, PEFT would import a module that the file names.
    if settings.get("peft_type") != "LORA" or settings.get("megatron_config"):
        raise UserError(f"{adapter.name} is a PEFT adapter other than plain LoRA. {_ADVICE}")
    config = peft.LoraConfig.from_pretrained(adapter.path)
    config.base_model_name_or_path = None  # Otherwise PEFT warns that the folder differs.
    adapted = peft.PeftModel(network, config)
    report: Any = peft.set_peft_model_state_dict(adapted, _read_weights(adapter))
    missing = [name for name in report.missing_keys if "lora_" in name]
    if mismatched := sorted([*report.unexpected_keys, *missing]):
        raise UserError(
            f"The PEFT adapter {adapter.name} does not fit {type(network).__name__}, in "
            f"{some_of(mismatched, 2)}. {_ADVICE}"
        )
    return adapted.merge_and_unload().requires_grad_(True)


def _read_weights(adapter: ModelSource) -> dict[str, Tensor]:
    import peft

    return peft.load_peft_weights(adapter.with_weights(), device="cpu")
