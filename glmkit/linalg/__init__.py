"""X'WX, its factorisation and its rank."""
