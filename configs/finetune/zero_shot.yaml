# Tests a video-text model on a data set's class names, without training. See docs/fine_tuning.md.
# Add DATA.PATH_TO_DATA_DIR. The backbone needs the `pretrained` extra.
MODEL:
  BACKBONE: microsoft/xclip-base-patch32
  HEAD: text
TRAIN: {ENABLE: False}
DATA_LOADER: {NUM_WORKERS: 2}
NUM_GPUS: auto  # Use one GPU if available, and otherwise the CPU.
OUTPUT_DIR: output/finetune/zero_shot
