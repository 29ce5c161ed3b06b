"""Reading delimited text files, whatever they list."""
