# Pre-trains a published VideoMAE further, on videos without labels. See docs/masked.md.
# Add DATA.PATH_TO_DATA_DIR. It needs the `pretrained` extra, and is slow without a GPU.
MODEL: {BACKBONE: MCG-NJU/videomae-base}
MASK: {ENABLE: True, MAE_RND_MASK: True}
AUG: {MASK_TUBE: True, MASK_RATIO: 0.9}
DATA:
  SAMPLING_RATE: 4
  TRAIN_JITTER_SCALES_RELATIVE: [0.5, 1.0]
  TRAIN_JITTER_ASPECT_RELATIVE: [0.75, 1.3333]
SOLVER:
  OPTIMIZING_METHOD: adamw
  BETAS: [0.9, 0.95]
  BASE_LR: 0.00005
  WEIGHT_DECAY: 0.05
  ZERO_WD_1D_PARAM: True
  CLIP_GRAD_L2NORM: 1.0
  MAX_EPOCH: 20
  WARMUP_EPOCHS: 2
  WARMUP_START_LR: 0.000001
TRAIN:
  BATCH_SIZE: 16
  MIXED_PRECISION: True
  EVAL_PERIOD: 1
  CHECKPOINT_PERIOD: 1
  KEEP_LAST: 1
  VISUAL_PERIOD: 1
  VISUAL_UNIT: epoch
TEST: {ENABLE: False}
DATA_LOADER: {NUM_WORKERS: 2}
NUM_GPUS: auto  # Use one GPU if available, and otherwise the CPU.
OUTPUT_DIR: output/masked/continue_videomae
