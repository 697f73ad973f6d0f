"""Fast Softmax, LogSoftmax, ArgMax and ReduceSum for ONNX Runtime."""
