# Fine-tunes all of a pretrained model. It is slow without a GPU. See docs/fine_tuning.md.
_BASE_: lora.yaml
MODEL: {TUNING: full, ACT_CHECKPOINT: True}
SOLVER: {BASE_LR: 0.00005, LAYER_DECAY: 0.75, LR_MULTIPLIERS: [[head, 10]], WARMUP_START_LR: 0.000001}
OUTPUT_DIR: output/finetune/full
