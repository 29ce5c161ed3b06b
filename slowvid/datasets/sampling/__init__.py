"""Which frames of a video make a clip, and which clips and crops are evaluated."""
