# MAE with a ViT-B, and four clips per video. configs/Kinetics/VIT_B_16x4_FT.yaml fine-tunes it.
_BASE_: base.yaml
TRAIN: {BATCH_SIZE: 64}
DATA: {TRAIN_CROP_NUM_TEMPORAL: 4}
MVIT:
  DEPTH: 12
  EMBED_DIM: 768
  NUM_HEADS: 12
  PATCH_KERNEL: [2, 16, 16]
  PATCH_STRIDE: [2, 16, 16]
  PATCH_PADDING: [0, 0, 0]
  SEP_POS_EMBED: True
MASK:
  MAE_ON: True
  MAE_RND_MASK: True
  PRETRAIN_DEPTH: [11]
  HEAD_TYPE: separate_xformer
  DECODER_DEPTH: 4
AUG: {MASK_RATIO: 0.9}
SOLVER: {BETAS: [0.9, 0.95], MAX_EPOCH: 200, WARMUP_EPOCHS: 60}
OUTPUT_DIR: output/masked/mae_vit_b
