"""The data sets that come with slowvid, each registered under its class's name."""
