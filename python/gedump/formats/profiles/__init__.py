"""The output of torch_npu's profiler."""
