"""The layers and blocks from which the built-in architectures are made."""
