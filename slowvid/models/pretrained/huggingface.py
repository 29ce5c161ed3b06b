"""What the families that `transformers` implements have in common."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from slowvid.models.pretrained.backbone import Backbone, Description
from slowvid.models.pretrained.source import Source
from slowvid.models.spec import InputSpec
from slowvid.utils.errors import UserError, some_of

# By Pillow's numbers.
_INTERPOLATIONS = {2: "bilinear_antialiased", 3: "bicubic_antialiased"}
# These keys of a config can make transformers fetch and run kernels, or read other files.
_UNSAFE_ENDINGS = (
    "_implementation",
    "_implementation_internal",
    "auto_map",
    "_weights",
    "_config_path",
)


class TransformersBackbone(Backbone):
    """Its attributes name classes of `transformers`, which is imported only once one is built."""

    model_class: ClassVar[str] = "AutoModel"
    model_options: ClassVar[dict[str, Any]] = {}
    #: Empty if the family's classifiers hold no `model_class`.
    classifier_class: ClassVar[str] = "AutoModelForVideoClassification"
    processor_class: ClassVar[str] = "AutoVideoProcessor"
    #: What its processor subtracts between rescaling and normalising.
    pixel_offset: ClassVar[float] = 0
    #: Modules of the model: those before the first block, and those that only text needs.
    stem: ClassVar[tuple[str, ...]] = ("embeddings",)
    text_encoder: ClassVar[tuple[str, ...]] = ()
    text_padding: ClassVar[dict[str, Any]] = {"padding": True}

    def __init__(self, source: Source, with_classifier: bool = False) -> None:
        super().__init__(source)
        if with_classifier:
            self.network = load_network(source, self.classifier_class)
        else:
            self.network = load_network(source, self.model_class, **self.model_options)
        self.config = self.network.config
        self.width = getattr(self.config, "vision_config", self.config).hidden_size

    @property
    def model(self) -> Any:
        """The network without its classifier."""
        return self.network.base_model

    @classmethod
    def describe(cls, source: Source) -> Description:
        config = config_of(source)
        is_classifier = any(it.endswith("Classification") for it in config.architectures or ())
        labels = range(config.num_labels) if is_classifier and cls.classifier_class else ()
        return Description(
            cls.describe_input(source, getattr(config, "vision_config", config)),
            class_names=[config.id2label[label] for label in labels],
            multi_label=getattr(config, "problem_type", "") == "multi_label_classification",
        )

    @classmethod
    def describe_input(cls, source: Source, config: Any) -> InputSpec:
        """Say what the publisher's processor does."""
        with quiet_transformers() as library:
            kind = getattr(library, cls.processor_class)
            processor = kind.from_pretrained(source.path, trust_remote_code=False)
        scaled = dict(processor.size)
        cut = dict(processor.crop_size) if processor.do_center_crop else scaled
        sides = {*scaled.values()}, {*cut.values()}
        is_known = processor.do_resize and processor.resample in _INTERPOLATIONS
        if not (is_known and "height" in cut and len(sides[0]) == len(sides[1]) == 1):
            raise UserError(f"slowvid cannot resize as the processor of {source.name} does.")
        unit = 255 * (processor.rescale_factor if processor.do_rescale else 1)
        mean, std = ([0.0] * 3, [1.0] * 3)
        if processor.do_normalize:
            mean, std = processor.image_mean, processor.image_std
        return InputSpec(
            num_frames=getattr(config, "num_frames", None),
            size=cut["height"],
            short_side=max(scaled.values()),
            mean=[round((it + cls.pixel_offset) / unit, 9) for it in mean],
            std=[round(it / unit, 9) for it in std],
            interpolation=_INTERPOLATIONS[processor.resample],
            keep_aspect="shortest_edge" in scaled,
            crop_rounding="down",
        )

    def classify(self, clips: Tensor) -> Tensor:
        return self.network(clips).logits

    def embed_text(self, sentences: Sequence[str]) -> Tensor:
        if not self.text_encoder:
            return super().embed_text(sentences)
        with quiet_transformers() as library:
            kind = library.AutoTokenizer
            tokenizer = kind.from_pretrained(self.source.path, trust_remote_code=False)
        tokens = tokenizer(list(sentences), return_tensors="pt", **self.text_padding)
        if tokens.input_ids.shape[1] > (most := self.config.text_config.max_position_embeddings):
            longest = max(sentences, key=len)
            raise UserError(f"{self.source.name} reads {most} tokens at most. Shorten {longest!r}.")
        with torch.no_grad():
            return self.model.get_text_features(**tokens).pooler_output

    def drop_text_encoder(self) -> None:
        for name in self.text_encoder:
            delattr(self.model, name)

    def depths(self) -> dict[str, int]:
        from transformers.modeling_layers import GradientCheckpointingLayer

        modules = self.network.named_modules()
        blocks = [name for name, it in modules if isinstance(it, GradientCheckpointingLayer)]
        parts = dict.fromkeys(self.stem, 0) | {name: n for n, name in enumerate(blocks, 1)}
        return {
            name: depth
            for part, depth in parts.items()
            for name, _ in self.network.get_submodule(part).named_parameters(part)
        }

    def recompute_blocks(self) -> None:
        self.network.gradient_checkpointing_enable({"use_reentrant": False})
        # Only the reentrant kind needs these hooks, whose handles can make a deep copy fail.
        self.network.disable_input_require_grads()


def load_network(source: Source, class_name: str, **options: Any) -> Any:
    """Load the weights into a class of `transformers`, without running any code from the Hub."""
    with quiet_transformers() as library:
        network, report = getattr(library, class_name).from_pretrained(
            source.with_weights(),
            config=config_of(source),
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            # By default, a model on a GPU downloads compiled kernels whenever its mode changes.
            use_kernels=False,
            **options,
        )
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{source.name} lacks weights of its model: {some_of(missing)}.")
    return network


def config_of(source: Source) -> Any:
    def harmless(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if value.get("quantization_config"):
            raise UserError(f"{source.name} is quantised. Name the model that it was made from.")
        return {k: harmless(v) for k, v in value.items() if not k.endswith(_UNSAFE_ENDINGS)}

    with quiet_transformers() as library:
        return library.CONFIG_MAPPING[source.model_type].from_dict(harmless(source.config))


@contextlib.contextmanager
def quiet_transformers() -> Iterator[Any]:
    """It reports each tensor that a file has to spare, such as those of a classifier."""
    import transformers

    before = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(before)
