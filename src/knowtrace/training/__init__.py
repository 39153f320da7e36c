"""The one training loop, and calibration."""
