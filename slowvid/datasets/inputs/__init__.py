"""Extra inputs: what a model gets beside a clip's frames, such as audio or poses."""
