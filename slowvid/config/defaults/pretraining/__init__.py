"""Options of the self-supervised methods, which learn without labels."""
