"""What reading refuses, so that a damaged or hostile file cannot fill the memory."""

FIELD_LENGTH = 10_000  # characters in an id, or in a cell of concepts
CONCEPTS_PER_EVENT = 100
JSON_DEPTH = 32
COLUMNS = 20_000
UNPACKED_BYTES = 128 * 2**20  # always allowed
UNPACKED_RATIO = 100  # beyond that, this many times the packed size
