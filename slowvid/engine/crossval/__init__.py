"""Cross-validation: an ordinary run for each fold, and their tests as one."""
