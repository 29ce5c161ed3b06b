# Trains low-rank adapters in a pretrained model, and a head. See docs/fine_tuning.md.
# Add DATA.PATH_TO_DATA_DIR. The backbone needs the `pretrained` extra.
MODEL:
  BACKBONE: microsoft/xclip-base-patch32
  TUNING: lora
  DROPOUT_RATE: 0.0
SOLVER:
  OPTIMIZING_METHOD: adamw
  BASE_LR: 0.0005
  WEIGHT_DECAY: 0.05
  ZERO_WD_1D_PARAM: True
  CLIP_GRAD_L2NORM: 1.0
  MAX_EPOCH: 5
  WARMUP_EPOCHS: 0.5
  WARMUP_START_LR: 0.00001
TRAIN: {BATCH_SIZE: 8, MIXED_PRECISION: True, EVAL_PERIOD: 1, BEST_METRIC: loss, KEEP_LAST: 1}
TEST: {BATCH_SIZE: 8}
DATA_LOADER: {NUM_WORKERS: 2}
LOG_MODEL_INFO: False
NUM_GPUS: auto  # Use one GPU if available, and otherwise the CPU.
OUTPUT_DIR: output/finetune/lora
