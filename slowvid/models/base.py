"""`VideoModel`, the base class of the built-in models and of most users' models."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from slowvid.models.heads import Head


class VideoModel(nn.Module):
    """A backbone followed by a classification head.

    A subclass sets `self.head`, usually with `build_head`, and implements `feature_maps`. The base
    class then provides `forward` and `features`, and Grad-CAM works on the feature maps.

    A model's input is a list of pathways, which `pack_pathways` makes from a batch of clips. Most
    models have one pathway. SlowFast has two: the slow pathway, then the fast pathway.

    Attributes:
        head: Pools the feature maps and classifies them. `head.projection` is the classifier.
        num_layers: The number of backbone layers. Only layer-wise learning rate decay needs it.
    """

    head: Head
    num_layers: int

    def layer_id(self, parameter_name: str) -> int:
        """Return a parameter's depth. Implement this to support layer-wise learning rate decay.

        Args:
            parameter_name: A name from `named_parameters()`.

        Returns:
            0 for the stem, 1 to `num_layers` for the layers, and `num_layers` + 1 for the head.
        """
        raise NotImplementedError

    def feature_maps(self, pathways: Sequence[Tensor]) -> list[Tensor]:
        """Run the backbone. Every subclass implements this.

        Args:
            pathways: For each pathway, normalised clips of N x C x T x H x W.

        Returns:
            For each pathway, a feature map of N x C' x T' x H' x W'.
        """
        raise NotImplementedError

    def features(self, pathways: Sequence[Tensor], boxes: Tensor | None = None) -> Tensor:
        """Compute the pooled features that the classifier reads.

        Args:
            pathways: As for `forward`.
            boxes: As for `forward`.

        Returns:
            N x D, or K x D if `boxes` is given.
        """
        return self.head.pool(self.feature_maps(pathways), boxes).mean(1)

    def forward(
        self,
        pathways: Sequence[Tensor],
        boxes: Tensor | None = None,
        inputs: Mapping[str, Tensor] | None = None,
    ) -> Tensor:
        """Classify a batch of clips, or the boxes in the clips.

        Args:
            pathways: For each pathway, normalised clips of N x C x T x H x W.
            boxes: For action detection only, K x 5. Each row is the index of a clip in the batch,
                then x1, y1, x2, y2 in input pixels.
            inputs: With `INPUTS.EXTRA`, each extra input by name, with a row for each clip.

        Returns:
            N x classes, or K x classes if `boxes` is given. The values are logits in training mode.
            In eval mode they have passed through `MODEL.HEAD_ACT`, and so are probabilities.
        """
        maps = self.feature_maps(pathways)
        # A user's head need not take the third argument.
        return self.head(maps, boxes, inputs) if inputs else self.head(maps, boxes)


def check_pathways(pathways: Sequence[Tensor], count: int) -> None:
    """Raise an error unless `pathways` is a list of `count` tensors."""
    if isinstance(pathways, Tensor) or len(pathways) != count:
        noun = "tensor" if count == 1 else "tensors"
        raise ValueError(
            f"This model takes a list of {count} N x C x T x H x W {noun}. "
            "Make it with pack_pathways(clips, pathway_alpha(cfg))."
        )
