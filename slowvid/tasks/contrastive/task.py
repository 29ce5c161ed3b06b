"""The task of contrastive pre-training. What differs between methods is in `objectives.py`."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.config.rules import one_of
from slowvid.datasets import Dataset
from slowvid.datasets.pipeline import DEVICE_KEYS, ClipPipeline
from slowvid.datasets.pretraining import build_views
from slowvid.meters import Metric
from slowvid.meters.embeddings import EmbeddingSpread, KnnAccuracy
from slowvid.models import pack_pathways, pathway_alpha
from slowvid.models.contrastive import ContrastiveModel, Embedder, l2_normalize
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step, Task
from slowvid.tasks.clips import over_views
from slowvid.tasks.contrastive.losses import Term
from slowvid.tasks.contrastive.objectives import OBJECTIVES, Objective, Pass
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output

_SHAPE_KEYS = ("TYPE", "DIM", "NUM_MLP_LAYERS", "MLP_DIM", "BN_MLP", "PREDICTOR_DEPTHS", "KNN_ON")
_MEMORY_KEYS = ("QUEUE_LEN", "SWAV_QEUE_LEN", "SWAV_PROTOTYPES", "LENGTH")


@TASK_REGISTRY.register()
class Contrastive(Task):
    """Trains an encoder without labels, with MoCo, SimCLR, BYOL or SwAV.

    A batch holds `frames`, uint8 N x views x T x H x W x 3, and `label`, which is -1 for a video
    without one. Labels are used only by the kNN monitor.

    Args:
        cfg: The run's config.

    Attributes:
        objective: The method that `CONTRASTIVE.TYPE` names.
        pipeline: Augments and normalises clips on the device.
    """

    fixed_keys: Sequence[str] = tuple(f"CONTRASTIVE.{key}" for key in _SHAPE_KEYS + _MEMORY_KEYS)
    recipe_keys = ("MODEL.LOSS_FUNC", *DEVICE_KEYS)

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        if cfg.MASK.ENABLE:
            raise UserError("MASK.ENABLE does not go with contrastive pre-training.")
        for problem in one_of(cfg, "MODEL.LOSS_FUNC", ("contrastive_loss", "cross_entropy")):
            raise UserError(f"{problem} CONTRASTIVE.TYPE chooses the loss of pre-training.")
        self.objective = self.build_objective()
        self.can_shard = cfg.CONTRASTIVE.TYPE == "simclr"
        self.pipeline = ClipPipeline.from_config(cfg)
        self._alpha = pathway_alpha(cfg)

    def build_objective(self) -> Objective:
        """Return the objective that `CONTRASTIVE.TYPE` names. A subclass may return another."""
        return OBJECTIVES[self.cfg.CONTRASTIVE.TYPE](self.cfg)

    @staticmethod
    def build_dataset(cfg: CfgNode, split: str) -> Dataset:
        return build_views(cfg, split)

    def build_nets(self) -> dict[str, nn.Module]:
        model = ContrastiveModel(self.cfg)
        if self.cfg.TRAIN.ENABLE:
            self.objective.prepare(model)
        return {"model": model}

    def before_first_step(self, nets: Nets, training_sets: Mapping[str, Dataset]) -> None:
        if knn_memory := unwrapped(nets).knn_mem:
            set_sizes = [len(dataset) for dataset in training_sets.values()]
            knn_memory.reset(min(*set_sizes, self.cfg.CONTRASTIVE.LENGTH))

    def before_step(self, nets: Nets, clock: Clock) -> None:
        self.objective.before_step(unwrapped(nets), clock)

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        clips, pictures = self.augmented_views(batch)
        views = [self.pathways(view) for view in clips]
        passes = self.objective.passes(len(views))
        return Output(self.learn(nets, batch, step, views, passes), pictures=pictures)

    def after_step(self, nets: Nets, clock: Clock) -> None:
        self.objective.after_step(unwrapped(nets), clock)

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        cfg, model, frames = self.cfg, unwrapped(nets), batch["frames"]

        def embed(clips: Tensor) -> Tensor:
            return model(self.pathways(self.pipeline.normalize(clips)))

        views = over_views(embed, frames, cfg)
        values = {"embeddings": l2_normalize(views.mean(1))}
        if model.knn_mem:
            options = cfg.CONTRASTIVE
            values["votes"] = model.knn_mem.votes(values["embeddings"], options.KNN_K, options.T)
        return Output(values=values, pictures={"clip": frames[:, 0].movedim(-1, 2)})

    def clip_features(self, net: nn.Module, clips: Tensor) -> Tensor:
        """Return the encoder's N x D features, which transfer better than the projection head's."""
        pathways = self.pathways(self.pipeline.normalize(clips))
        return unwrapped({"model": net}).backbone.features(pathways).float()

    def metrics(self, split: str) -> list[Metric]:
        if split == "train":
            return []
        knn = KnnAccuracy(self.cfg.TOP_K, self.cfg.MODEL.CLASS_NAMES)
        return [knn, EmbeddingSpread()] if self.cfg.CONTRASTIVE.KNN_ON else [EmbeddingSpread()]

    def augmented_views(self, batch: Batch) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Finish the augmentation of a training batch, on its device.

        Args:
            batch: A training batch with at least two views of each video.

        Returns:
            Each view, normalised, as N x 3 x T x H x W; and images to log, if any are wanted.
        """
        if batch["frames"].shape[1] < 2:
            raise UserError("For pre-training, TRAIN.DATASET must give two or more views a sample.")
        views, pictures = [], {}
        for number, frames in enumerate(batch["frames"].unbind(1)):
            frames = self.pipeline.on_device(frames)
            views.append(self.pipeline.normalize(frames))
            if self.cfg.TRAIN.VISUAL_PERIOD:
                pictures[f"view_{number}"] = frames.movedim(-1, 2).to(torch.uint8)
        return views, pictures

    def pathways(self, clips: Tensor) -> list[Tensor]:
        """Pack clips as the encoder's input.

        Args:
            clips: Normalised N x 3 x T x H x W.

        Returns:
            N x 3 x T x H x W for each pathway. SlowFast has two, and its slow one has fewer frames.
        """
        return pack_pathways(clips, self._alpha)

    def learn(
        self,
        nets: Nets,
        batch: Batch,
        step: Step,
        views: Sequence[Sequence[Tensor]],
        passes: Sequence[Sequence[int]],
    ) -> dict[str, Tensor]:
        """Run the forward and backward passes, and then update the queue and the kNN memory.

        Args:
            nets: The wrapped networks.
            batch: The training batch.
            step: Takes the losses.
            views: For each view, the result of `pathways`.
            passes: For each forward and backward pass, the indices of the views that it encodes.

        Returns:
            The scalars to log: `loss`, and `pretext_acc` if the method has negatives.
        """
        model, objective = unwrapped(nets), self.objective
        learns = torch.is_grad_enabled() and objective.learns(step.clock)
        learns = learns and any(parameter.requires_grad for parameter in model.parameters())
        keys = objective.keys(model, views)
        finished_passes: list[Pass] = []
        terms: list[Term] = []
        for view_indices in passes:
            with torch.set_grad_enabled(learns):
                encoded = nets["model"](*(views[index] for index in view_indices))
                finished_passes.append(Pass(view_indices, encoded, keys, step.clock))
                with torch.autocast(batch["frames"].device.type, enabled=False):
                    new_terms = objective.terms(model, finished_passes[-1])
            if learns:
                step.backward(torch.stack([term.loss for term in new_terms]).sum())
            terms += new_terms
        objective.remember(model, finished_passes[0])
        if model.knn_mem:
            entries = [batch["index"], finished_passes[0].encoded.embeddings[0], batch["label"]]
            model.knn_mem.remember(*du.all_gather(entries))
        scalars = {"loss": torch.stack([term.loss.detach() for term in terms]).mean()}
        if accuracies := [term.accuracy for term in terms if term.accuracy is not None]:
            scalars["pretext_acc"] = 100 * torch.stack(accuracies).mean()
        return scalars


def unwrapped(nets: Nets) -> Embedder:
    """Find the main network inside its DDP or compilation wrappers.

    Args:
        nets: The networks, wrapped or not.

    Returns:
        The module that holds the encoder, the queue and the key encoder.
    """
    return next(module for module in nets["model"].modules() if isinstance(module, Embedder))
