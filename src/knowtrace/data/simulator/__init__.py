"""Simulated learners, whose true chances and mastery are known."""

from knowtrace.data.simulator.simulation import Simulation, simulate

__all__ = ["Simulation", "simulate"]
