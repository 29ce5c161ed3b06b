# The MAE recipe with VideoMAE's tubes, target and decoder size. It is fine-tuned as that one is.
_BASE_: mae_vit_b.yaml
MASK: {TIME_STRIDE_LOSS: False, VIDEOMAE_PIXELS: True, DECODER_EMBED_DIM: 384}
AUG: {MASK_TUBE: True}
OUTPUT_DIR: output/masked/videomae_vit_b
