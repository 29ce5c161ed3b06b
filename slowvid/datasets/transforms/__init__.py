"""Cropping, augmentation and normalisation of clips. `ClipPipeline` puts them in order."""
