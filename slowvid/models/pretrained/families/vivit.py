"""ViViT (Arnab et al., 2021). Its feature is the class token."""

import logging
from typing import Any, ClassVar

from torch import Tensor

from slowvid.models.pretrained.backbone import by_step, with_pooled
from slowvid.models.pretrained.huggingface import TransformersBackbone
from slowvid.models.pretrained.processors import describe_processor, load_processor
from slowvid.models.pretrained.source import ModelSource
from slowvid.models.spec import InputSpec

logger = logging.getLogger(__name__)

# Each constant is a mean and a standard deviation. ViViT was trained on pixels from -1 to 1
# (`zero_centering` in google-research/scenic). The default processor of transformers scales pixels
# to that range, and then normalises them again, to between -3 and 1.
_AS_TRAINED = [0.5] * 3, [0.5] * 3
_NORMALISED_TWICE = [0.75] * 3, [0.25] * 3


class Vivit(TransformersBackbone):
    """The ViViT of `transformers`, with the input range that ViViT was trained on."""

    model_types = ("vivit",)
    model_options: ClassVar[dict[str, Any]] = {"add_pooling_layer": False}

    @classmethod
    def describe_input(cls, source: ModelSource, config: Any) -> InputSpec:
        processor = load_processor(source, cls.processor_class)
        has_offset = processor.do_rescale and getattr(processor, "offset", True)
        model_input = describe_processor(source, processor, offset=1 if has_offset else 0)
        mean, std = model_input.mean, model_input.std
        if (mean, std) == _NORMALISED_TWICE:
            mean, std = _AS_TRAINED
            logger.info(
                f"The processor of {source.name} normalises twice, so the default input is ViViT's "
                "own, from -1 to 1. If you fine-tuned it with that processor, set DATA.MEAN [0.75] "
                "and DATA.STD [0.25]."
            )
        return model_input._replace(num_frames=config.num_frames, mean=mean, std=std)

    def forward(self, clips: Tensor) -> Tensor:
        tokens = self.model(clips).last_hidden_state
        steps = clips.shape[1] // self.config.tubelet_size[0]
        return with_pooled(tokens[:, 0], by_step(tokens[:, 1:], steps))
