"""The fitters and the frozen fit classes."""
