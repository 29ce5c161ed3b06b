# Fine-tunes maskfeat_mvitv2_s.yaml's encoder, or the checkpoint in TRAIN.CHECKPOINT_FILE_PATH.
_BASE_: ../Kinetics/MVITv2_S_16x4.yaml
TASK: ssl_eval
TRAIN: {PRETRAINING_DIR: output/masked/maskfeat_mvitv2_s}
MODEL: {DROPOUT_RATE: 0.0}
MVIT: {DIM_MUL_IN_ATT: False, DROPPATH_RATE: 0.1, USE_MEAN_POOLING: True, HEAD_INIT_SCALE: 0.001}
DATA: {DECODING_SHORT_SIZE: 320}
AUG: {AA_TYPE: rand-m7-mstd0.5-inc1}
SOLVER: {LAYER_DECAY: 0.75, BASE_LR: 6e-4, MAX_EPOCH: 100, WARMUP_EPOCHS: 20, CLIP_GRAD_L2NORM: 5.0}
OUTPUT_DIR: output/masked/maskfeat_mvitv2_s_finetune
