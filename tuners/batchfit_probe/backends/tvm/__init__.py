"""Apache TVM: inference of PyTorch and ONNX models, compiled for each batch size and dtype."""
