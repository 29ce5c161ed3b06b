# SwAV with two clips from each video.
_BASE_: base.yaml
CONTRASTIVE: {TYPE: swav, BN_MLP: True, BN_SYNC_MLP: True, SEQUENTIAL: False}
DATA: {TRAIN_JITTER_SCALES: [224, 224]}
SOLVER: {BASE_LR: 0.6}
OUTPUT_DIR: output/contrastive/swav
