"""ONNX's node tests and this project's edge cases, run with our ops and with stock ORT."""
