"""The ops against eager PyTorch, torch.compile and JAX: `python -m pytest bench/ops`."""
