"""Triton kernels for the loops over time. `switch.gpu_or` imports one when it is first used.

A program takes one learner through every step, so a learner's results do not depend on the batch. It keeps
the state in registers. A kernel that reads back what it wrote has a barrier between, since other threads of
the program may have written it: Triton's interpreter has no threads, and would not show the lack of one.
"""
