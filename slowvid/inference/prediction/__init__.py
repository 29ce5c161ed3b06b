"""What `slowvid predict` works out and writes."""
