# MaskFeat with an MViTv2-S. maskfeat_mvitv2_s_finetune.yaml fine-tunes it.
_BASE_: base.yaml
TRAIN: {BATCH_SIZE: 32}
MVIT:
  # Block 14 does not pool, so that the last tokens are 14 x 14.
  POOL_Q_STRIDE: [
    [0, 1, 1, 1],
    [1, 1, 2, 2], [2, 1, 1, 1],
    [3, 1, 2, 2], [4, 1, 1, 1], [5, 1, 1, 1], [6, 1, 1, 1], [7, 1, 1, 1], [8, 1, 1, 1],
    [9, 1, 1, 1], [10, 1, 1, 1], [11, 1, 1, 1], [12, 1, 1, 1], [13, 1, 1, 1],
    [14, 1, 1, 1], [15, 1, 1, 1],
  ]
  PATCH_PADDING: [1, 3, 3]
  DIM_MUL: [[1, 2.0], [3, 2.0], [14, 2.0]]
  HEAD_MUL: [[1, 2.0], [3, 2.0], [14, 2.0]]
  POOL_KVQ_KERNEL: [3, 3, 3]
  POOL_KV_STRIDE_ADAPTIVE: [1, 8, 8]
  USE_ABS_POS: False
  REL_POS_SPATIAL: True
  REL_POS_TEMPORAL: True
  RESIDUAL_POOLING: True
MASK: {PRETRAIN_DEPTH: [15], PRED_HOG: True}
AUG: {GEN_MASK_LOADER: True, MASK_WINDOW_SIZE: [8, 7, 7], MASK_RATIO: 0.4}
SOLVER: {MAX_EPOCH: 300, WARMUP_EPOCHS: 10}
OUTPUT_DIR: output/masked/maskfeat_mvitv2_s
