# Fine-tunes a Kinetics checkpoint (TRAIN.CHECKPOINT_FILE_PATH). See docs/frame_datasets.md.
_BASE_: ../Kinetics/SLOWFAST_8x8_R50.yaml
TRAIN: {DATASET: ssv2, BATCH_SIZE: 16, EVAL_PERIOD: 2}
TEST:
  BATCH_SIZE: 16
  NUM_ENSEMBLE_VIEWS: 1
  NUM_SPATIAL_CROPS: 1
  SINGLE_CROP: left  # As PySlowFast tests this model.
DATA:
  NUM_FRAMES: 64
  INV_UNIFORM_SAMPLE: True
  RANDOM_FLIP: False  # Some classes differ only in left and right.
MODEL: {NUM_CLASSES: 174}
# Each GPU has only two clips, so groups of four GPUs share their batch norm statistics.
BN: {NORM_TYPE: sync_batchnorm, NUM_SYNC_DEVICES: 4}
SOLVER:
  BASE_LR: 0.03
  MAX_EPOCH: 22
  LR_POLICY: steps_with_relative_lrs
  STEPS: [0, 14, 18]
  LRS: [1, 0.1, 0.01]
  WARMUP_EPOCHS: 0.19
  WARMUP_START_LR: 0.0001
  WEIGHT_DECAY: 1e-6
