# SwAV learns patterns and their motion without labels. The videos are generated.
_BASE_: simclr.yaml
CONTRASTIVE: {TYPE: swav, T: 0.1, SWAV_PROTOTYPES: 16}
OUTPUT_DIR: output/demo/swav
