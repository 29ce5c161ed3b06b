# Fine-tunes a Kinetics checkpoint (TRAIN.CHECKPOINT_FILE_PATH). See docs/frame_datasets.md.
_BASE_: ../Kinetics/SLOWFAST_8x8_R50.yaml
TRAIN: {DATASET: charades, BATCH_SIZE: 16, EVAL_PERIOD: 6}
TEST: {BATCH_SIZE: 16}
DATA:
  MULTI_LABEL: True
  NUM_FRAMES: 64
  TRAIN_JITTER_SCALES: [256, 340]
  INV_UNIFORM_SAMPLE: True
  ENSEMBLE_METHOD: max  # An action may be in one clip of a video only.
MODEL: {NUM_CLASSES: 157, HEAD_ACT: sigmoid, LOSS_FUNC: bce_logit}
# Each GPU has only two clips, so groups of four GPUs share their batch norm statistics.
BN: {NORM_TYPE: sync_batchnorm, NUM_SYNC_DEVICES: 4}
SOLVER:
  BASE_LR: 0.0375
  MAX_EPOCH: 57
  LR_POLICY: steps_with_relative_lrs
  STEPS: [0, 41, 49]
  LRS: [1, 0.1, 0.01]
  WARMUP_EPOCHS: 4
  WARMUP_START_LR: 0.0001
