"""Executes programs on the CPU and the GPU, and describes the hardware."""
