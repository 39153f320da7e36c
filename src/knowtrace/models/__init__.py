"""The contract, the registry, and one file per model."""

DEFAULT_MODEL = "histkt"
