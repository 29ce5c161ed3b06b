"""The script that comes with an ONNX export, and runs it without slowvid or torch."""
