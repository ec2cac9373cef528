"""The contract: all that shared code knows of a model."""
