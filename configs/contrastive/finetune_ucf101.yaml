# Fine-tunes the whole encoder on UCF101. It finds its starting checkpoint as linear_k400.yaml does.
_BASE_: linear_k400.yaml
TASK: ssl_eval_ucf
MODEL: {NUM_CLASSES: 101, DROPOUT_RATE: 0.5, DETACH_FINAL_FC: False}
DATA: {SSL_COLOR_JITTER: True, COLOR_RND_GRAYSCALE: 0.2}
SOLVER: {BASE_LR: 0.005, MAX_EPOCH: 200, WARMUP_EPOCHS: 0.0, WEIGHT_DECAY: 1e-4}
OUTPUT_DIR: output/contrastive/finetune_ucf101
