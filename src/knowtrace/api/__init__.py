"""Fitting, using and storing a model."""
