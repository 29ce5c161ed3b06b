"""Tasks of a user's own, whose test may read more than a video's frames."""

from slowvid.tasks import TASK_REGISTRY, Classification, Detection, Output
from slowvid.tasks.probe import Probe


@TASK_REGISTRY.register()
class NeedsSound(Classification):
    def eval_step(self, nets, batch):
        scores = self.score_videos(nets["model"], batch["frames"]) + batch["sound"]
        return Output(values={"scores": scores})


@TASK_REGISTRY.register()
class TakesSound(Classification):
    def clip_scores(self, net, clips, sound=None):
        return super().clip_scores(net, clips) + (0 if sound is None else sound)

    def eval_step(self, nets, batch):
        scores = self.clip_scores(nets["model"], batch["frames"][:, 0], batch.get("sound"))
        return Output(values={"scores": scores})


@TASK_REGISTRY.register()
class MirrorsClips(Classification):
    def eval_step(self, nets, batch):
        return Output(values={"scores": self.score_videos(nets["model"], batch["frames"].flip(4))})


@TASK_REGISTRY.register()
class AddsConfidence(Classification):
    def eval_step(self, nets, batch):
        scores = self.score_videos(nets["model"], batch["frames"])
        return Output({"confidence": scores.amax(1).mean()}, {"scores": scores})


@TASK_REGISTRY.register()
class WeighsLoss(Classification):
    needs_only_frames = True

    def eval_step(self, nets, batch):
        out = super().eval_step(nets, batch)
        return Output({"loss": out.scalars["loss"] * batch["weight"].mean()}, out.values)


@TASK_REGISTRY.register()
class DetectsWithPoses(Detection):
    def eval_step(self, nets, batch):
        out = super().eval_step(nets, batch)
        return Output(out.scalars, {"scores": out.values["scores"] * batch.get("poses", 1)})


@TASK_REGISTRY.register()
class OwnProbe(Probe):
    def eval_step(self, nets, batch):
        return super().eval_step(nets, batch)
