"""Object stores, through fsspec. docs/stores.md is their manual."""
