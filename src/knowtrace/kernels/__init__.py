"""The hot loops, each beside a plain PyTorch twin."""
