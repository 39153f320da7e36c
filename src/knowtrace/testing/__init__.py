"""The model contract as tests. To test your own model under pytest:

class TestMine(ModelContract):
    model = "my-model"
"""

from knowtrace.testing.suite import ModelContract

__all__ = ["ModelContract"]
