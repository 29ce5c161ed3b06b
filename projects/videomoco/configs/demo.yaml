# VideoMoCo learns patterns and their motion without labels. It writes its own videos.
_BASE_: ../../../configs/demo/simclr.yaml
PROJECTS: [slowvid.projects.videomoco]
TASK_NAME: VideoMoCo
DATA: {TRAIN_CROP_NUM_TEMPORAL: 1, TRAIN_CROP_NUM_SPATIAL: 2}
CONTRASTIVE: {TYPE: moco, QUEUE_LEN: 128, MOMENTUM: 0.9, LOCAL_SHUFFLE_BN: False}
VIDEOMOCO: {ENCODER_ONLY_EPOCHS: 7, DECAY: 0.99}
# The generator joins late, when little is left of the cosine's rate.
SOLVER: {NETS: {generator: {LR_POLICY: constant}}}
OUTPUT_DIR: output/demo/videomoco
