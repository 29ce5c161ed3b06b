"""Cross-validation: each fold is an ordinary run, and the folds' tests are pooled into one."""
