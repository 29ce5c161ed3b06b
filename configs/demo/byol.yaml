# BYOL learns patterns and their motion without labels. The videos are generated.
_BASE_: simclr.yaml
CONTRASTIVE: {TYPE: byol, PREDICTOR_DEPTHS: [2], QUEUE_LEN: 0, MOMENTUM: 0.9}
OUTPUT_DIR: output/demo/byol
