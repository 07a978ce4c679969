"""Builds and runs fp16 engines with TensorRT 10, 11 or TensorRT-RTX. NVIDIA's packages are imported on first use."""
