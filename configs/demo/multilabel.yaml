# A small SlowFast learns to list every motion of a video's striped tiles. The data is generated.
_BASE_: classify.yaml
TRAIN: {DATASET: stripe_videos}
TEST: {NUM_ENSEMBLE_VIEWS: 2}
DATA:
  MULTI_LABEL: True
  NUM_FRAMES: 8
  ENSEMBLE_METHOD: max
MODEL: {HEAD_ACT: sigmoid, LOSS_FUNC: bce_logit}
SOLVER: {MAX_EPOCH: 12}
OUTPUT_DIR: output/demo/multilabel
