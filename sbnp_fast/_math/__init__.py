"""Numerically careful formulas in plain PyTorch, on tensors that are already checked and widened.

`reference`, the operators' definitions and the distributions are all written in terms of these.
"""
