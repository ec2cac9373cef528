"""The loops that maximise a likelihood: IRLS, Newton's method, barriers and separation."""
