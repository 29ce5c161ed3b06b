"""The base class of the backbone families that `transformers` implements."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from slowvid.models.pretrained import processors
from slowvid.models.pretrained.backbone import Backbone, BackboneInfo
from slowvid.models.pretrained.labels import names_by_label
from slowvid.models.pretrained.shortcuts import use_in_place_activations
from slowvid.models.pretrained.source import ModelSource
from slowvid.models.pretrained.transformers_loading import config_of, load_network
from slowvid.models.spec import InputSpec
from slowvid.utils.errors import UserError


class TransformersBackbone(Backbone):
    """A backbone from `transformers`. A family sets the class attributes and writes `forward`.

    Classes of `transformers` are given by name, so that the library is imported only when needed.
    """

    model_class: ClassVar[str] = "AutoModel"
    model_options: ClassVar[dict[str, Any]] = {}
    #: Empty if the family has no classifier that is built around `model_class`.
    classifier_class: ClassVar[str] = "AutoModelForVideoClassification"
    processor_class: ClassVar[str] = "AutoVideoProcessor"
    #: Whether the model accepts only frames of its config's `image_size`.
    has_fixed_size: ClassVar[bool] = True
    #: The names of the modules before the first block, and of the modules that only text needs.
    stem: ClassVar[tuple[str, ...]] = ("embeddings",)
    text_encoder: ClassVar[tuple[str, ...]] = ()

    def __init__(self, source: ModelSource, with_classifier: bool = False) -> None:
        super().__init__(source)
        if with_classifier:
            self.network = load_network(source, self.classifier_class)
        elif source.base and self.has_classifier(config_of(source)):
            # A LoRA adapter's layer names are those of the classifier in which it was trained.
            self.network = load_network(source, self.classifier_class).base_model
        else:
            self.network = load_network(source, self.model_class, **self.model_options)
        use_in_place_activations(self.network)
        self.config = self.network.config
        self.width = getattr(self.config, "vision_config", self.config).hidden_size

    @property
    def model(self) -> Any:
        """The network without its classifier."""
        return self.network.base_model

    @classmethod
    def describe(cls, source: ModelSource) -> BackboneInfo:
        config = config_of(source)
        vision_config = getattr(config, "vision_config", config)
        model_input = cls.describe_input(source, vision_config)
        if cls.has_fixed_size:
            processors.check_size(source, model_input, vision_config.image_size)
        class_names = []
        if cls.has_classifier(config):
            class_names = names_by_label(config.num_labels, config.id2label, config.label2id)
        return BackboneInfo(
            model_input,
            class_names=class_names,
            multi_label=getattr(config, "problem_type", "") == "multi_label_classification",
        )

    @classmethod
    def has_classifier(cls, config: Any) -> bool:
        """Return whether the published model, whose `transformers` config is given, classifies."""
        is_classifier = any(name.endswith("Classification") for name in config.architectures or ())
        return is_classifier and bool(cls.classifier_class)

    @classmethod
    def describe_input(cls, source: ModelSource, config: Any) -> InputSpec:
        """Return the resizing and normalisation that the publisher's processor applies."""
        processor = processors.load_processor(source, cls.processor_class)
        model_input = processors.describe_processor(source, processor)
        return model_input._replace(num_frames=getattr(config, "num_frames", None))

    def classify(self, clips: Tensor) -> Tensor:
        return self.network(clips).logits

    def embed_text(self, sentences: Sequence[str]) -> Tensor:
        if not self.text_encoder:
            return super().embed_text(sentences)
        tokens = self.tokenize(processors.load_tokenizer(self.source), sentences)
        max_tokens = self.config.text_config.max_position_embeddings
        if tokens.input_ids.shape[1] > max_tokens:
            longest = max(sentences, key=len)
            raise UserError(
                f"{self.source.name} reads {max_tokens} tokens at most. Shorten {longest!r}."
            )
        return self.model.get_text_features(**tokens.to(self.model.device)).pooler_output

    def tokenize(self, tokenizer: Any, sentences: Sequence[str]) -> Any:
        """Return the text encoder's inputs, prepared as they were in its training."""
        return tokenizer(list(sentences), return_tensors="pt", padding=True)

    def drop_text_encoder(self) -> None:
        for name in self.text_encoder:
            delattr(self.model, name)

    def depths(self) -> dict[str, int]:
        from transformers.modeling_layers import GradientCheckpointingLayer

        # In transformers, every transformer block derives from this class.
        blocks = [
            name
            for name, module in self.network.named_modules()
            if isinstance(module, GradientCheckpointingLayer)
        ]
        module_depths = dict.fromkeys(self.stem, 0)
        module_depths |= {name: depth for depth, name in enumerate(blocks, start=1)}
        parameter_depths = {}
        for module_name, depth in module_depths.items():
            module = self.network.get_submodule(module_name)
            for name, _ in module.named_parameters(prefix=module_name):
                parameter_depths[name] = depth
        return parameter_depths

    def recompute_blocks(self) -> None:
        self.network.activation_checkpointing_enable({"use_reentrant": False})
        # Only reentrant checkpointing needs these hooks, whose handles can make a deep copy fail.
        self.network.disable_input_require_grads()
