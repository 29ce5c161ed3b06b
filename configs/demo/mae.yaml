# A small ViT learns without labels, by filling in the masked patches of generated videos.
# mae_finetune.yaml then trains a classifier from it.
TASK: ssl
DRIFTING_PATTERNS: {NUM_TRAIN: 120, NUM_VAL: 120, NUM_TEST: 240}
TRAIN:
  DATASET: drifting_patterns
  BATCH_SIZE: 8
  EVAL_PERIOD: 20
  CHECKPOINT_PERIOD: 20
  VISUAL_PERIOD: 150
TEST: {BATCH_SIZE: 64, NUM_ENSEMBLE_VIEWS: 1, NUM_SPATIAL_CROPS: 1}
DATA:
  NUM_FRAMES: 4
  SAMPLING_RATE: 1
  TRAIN_CROP_NUM_SPATIAL: 4
  TRAIN_CROP_SIZE: 16
  TEST_CROP_SIZE: 16
  TRAIN_JITTER_SCALES: [20, 20]
DATA_LOADER: {NUM_WORKERS: 0}
MODEL: {MODEL_NAME: MaskMViT}
MVIT:
  DEPTH: 3
  EMBED_DIM: 48
  NUM_HEADS: 3
  MLP_RATIO: 2.0
  PATCH_KERNEL: [2, 4, 4]
  PATCH_STRIDE: [2, 4, 4]
  PATCH_PADDING: [0, 0, 0]
  SEP_POS_EMBED: True
  DROPPATH_RATE: 0.0
MASK:
  ENABLE: True
  MAE_ON: True
  MAE_RND_MASK: True
  PRETRAIN_DEPTH: [2]
  HEAD_TYPE: separate_xformer
  DECODER_DEPTH: 1
  DECODER_EMBED_DIM: 64
  TIME_STRIDE_LOSS: False
  VIDEOMAE_PIXELS: True  # So that the target is the pattern, and not its random colours.
AUG: {MASK_RATIO: 0.75}
SOLVER:
  OPTIMIZING_METHOD: adamw
  BASE_LR: 0.003
  LR_MULTIPLIERS: [["*pos_embed*", 10]]  # Little is learnt until positions tell tokens apart.
  BETAS: [0.9, 0.95]
  MAX_EPOCH: 60
  WARMUP_EPOCHS: 3.0
  WARMUP_START_LR: 0.0001
NUM_GPUS: 0
LOG_PERIOD: 0
OUTPUT_DIR: output/demo/mae
