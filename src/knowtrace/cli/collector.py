"""Sparing Python's garbage collector the libraries, which it would search again and again for nothing."""

import atexit
import gc
import sys


def exempt_imports() -> None:
    """From now on, what survives a collection during an import is never searched again, nor at exit.

    It holds for the whole process, so only the command may ask for it, and never the library.
    """
    modules = 0

    def freeze_after_import(phase: str, _: dict[str, int]) -> None:
        nonlocal modules
        if phase == "stop" and modules != len(sys.modules):
            modules = len(sys.modules)
            gc.freeze()

    def leave() -> None:
        gc.callbacks.remove(freeze_after_import)
        # Triton, which PyTorch imports for distributed training, would print its uncollected types as leaks.
        (gc.unfreeze if "triton" in sys.modules else gc.freeze)()

    gc.callbacks.append(freeze_after_import)
    atexit.register(leave)
