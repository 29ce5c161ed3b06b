# Trains a head to find events in long videos, on a frozen backbone. See docs/localisation.md.
# Add DATA.PATH_TO_DATA_DIR, which holds events.csv. The backbone needs the `pretrained` extra.
_BASE_: features.yaml
MODEL: {BACKBONE: microsoft/xclip-base-patch32, TUNING: frozen}
LOCALISATION: {WINDOW: 1.0, STRIDE: 0.5}
TEST: {BATCH_SIZE: 4}  # The batch size of feature extraction.
OUTPUT_DIR: output/localisation/videos
