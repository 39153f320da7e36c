"""Several columns of codes as one number a row, since it is fetching distant rows that takes the time."""

from itertools import accumulate

import numpy as np

from knowtrace.data.log import Ints
from knowtrace.data.reading.arrays import in_blocks


class Packed:
    def __init__(self, *columns: tuple[Ints, Ints]) -> None:
        """Each column is its rows' codes, and what each code stands for. NONE stands for the last entry."""
        widths = [len(meanings).bit_length() for _, meanings in columns]
        *self.shifts, bits = accumulate(widths, initial=0)
        # NONE keeps all of its bits set, and so picks the end of the padding.
        self.meanings = [
            np.pad(meanings, (0, 2**width - len(meanings)), "edge")
            for (_, meanings), width in zip(columns, widths, strict=True)
        ]
        self.numbers = np.empty(len(columns[0][0]), np.min_scalar_type(2**bits - 1))

        def pack(block: slice) -> None:
            numbers = self.numbers[block]
            numbers.fill(0)
            for (codes, _), width, shift in zip(columns, widths, self.shifts, strict=True):
                field = codes[block].astype(numbers.dtype)
                field &= 2**width - 1
                field <<= shift
                numbers |= field

        in_blocks(pack, len(self.numbers))

    def at(self, rows: Ints) -> list[Ints]:
        """What these rows' codes stand for, column by column."""
        columns = [np.empty(len(rows), meanings.dtype) for meanings in self.meanings]

        def unpack(block: slice) -> None:
            numbers = self.numbers.take(rows[block], mode="wrap")
            for column, meanings, shift in zip(columns, self.meanings, self.shifts, strict=True):
                codes = (numbers >> shift) & (len(meanings) - 1)
                meanings.take(codes.astype(np.intp), out=column[block], mode="wrap")

        in_blocks(unpack, len(rows))
        return columns
