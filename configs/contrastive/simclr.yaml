# SimCLR with four clips from each video.
_BASE_: base.yaml
CONTRASTIVE: {TYPE: simclr}
DATA: {TRAIN_CROP_NUM_TEMPORAL: 4, TRAIN_JITTER_SCALES: [224, 224]}
SOLVER: {BASE_LR: 1.2}
OUTPUT_DIR: output/contrastive/simclr
