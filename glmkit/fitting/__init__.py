"""Sources of rows, linear algebra and the loops that maximise a likelihood."""
