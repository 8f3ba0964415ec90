"""The compiled operators, joined to autograd, tracing and their plain-PyTorch definitions."""
