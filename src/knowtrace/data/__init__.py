"""Logs of answers: reading, splitting, simulating, encoding and batching them."""
