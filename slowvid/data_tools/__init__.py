"""The commands `slowvid check` and `slowvid prepare`, which inspect and copy a data set."""
