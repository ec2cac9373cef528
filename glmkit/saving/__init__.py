"""The file format of saved models."""
