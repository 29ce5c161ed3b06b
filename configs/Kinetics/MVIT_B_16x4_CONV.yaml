# Blocks 1, 3 and 14 each start a stage, with half the resolution and twice the channels and heads.
_BASE_: base/transformer.yaml
MVIT:
  DEPTH: 16
  PATCH_PADDING: [1, 3, 3]
  SEP_POS_EMBED: True
  DIM_MUL: [[1, 2], [3, 2], [14, 2]]
  HEAD_MUL: [[1, 2], [3, 2], [14, 2]]
  POOL_Q_STRIDE: [[1, 1, 2, 2], [3, 1, 2, 2], [14, 1, 2, 2]]
  POOL_KV_STRIDE_ADAPTIVE: [1, 8, 8]
  POOL_KVQ_KERNEL: [3, 3, 3]
  DROPPATH_RATE: 0.2
