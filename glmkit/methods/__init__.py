"""The methods of a fit. They read arguments and lay out results, for any model."""
