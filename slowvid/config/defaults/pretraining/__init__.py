"""Keys of the methods that learn without labels."""
