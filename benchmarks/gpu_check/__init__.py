"""Tests and times jaxacts on this machine's NVIDIA GPU.

Nothing here imports JAX or jaxacts: the first stage builds the latter, and each stage is a process
of its own, so that a crash or a hang in one leaves the others.
"""
