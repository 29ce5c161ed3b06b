# BYOL with two clips from each video. For four, double the learning rate.
_BASE_: base.yaml
CONTRASTIVE:
  TYPE: byol
  T: 0.5
  DIM: 256
  NUM_MLP_LAYERS: 2
  MLP_DIM: 4096
  PREDICTOR_DEPTHS: [2]
  BN_MLP: True
  BN_SYNC_MLP: True
  MOMENTUM: 0.996
  MOMENTUM_ANNEALING: True
  QUEUE_LEN: 0  # BYOL has no queue. PySlowFast's checkpoints have a length of 65536.
SOLVER: {BASE_LR: 0.6}
OUTPUT_DIR: output/contrastive/byol
