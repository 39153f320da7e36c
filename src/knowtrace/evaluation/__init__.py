"""Scoring predictions against answers."""
