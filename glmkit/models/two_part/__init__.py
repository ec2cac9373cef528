"""Zero-inflated and hurdle models."""
