"""What is done to a clip's pixels. `ClipPipeline` puts these in order."""
