# Sound and picture together: digits slide left or right, to a low or a high tone. Each input alone
# can tell only half of the four classes. See docs/extra_inputs.md.
_BASE_: classify.yaml
INPUTS:
  EXTRA: [audio]
  AUDIO: {MEL_BANDS: 32, STEPS: 32}
TRAIN: {DATASET: sounding_digits}
DATA: {NUM_FRAMES: 8}
SOLVER: {MAX_EPOCH: 6}
OUTPUT_DIR: output/demo/audio
