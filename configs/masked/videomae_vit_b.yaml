# mae_vit_b.yaml with VideoMAE's tube masks, target and decoder size. Fine-tune it in the same way.
_BASE_: mae_vit_b.yaml
MASK: {TIME_STRIDE_LOSS: False, VIDEOMAE_PIXELS: True, DECODER_EMBED_DIM: 384}
AUG: {MASK_TUBE: True}
OUTPUT_DIR: output/masked/videomae_vit_b
