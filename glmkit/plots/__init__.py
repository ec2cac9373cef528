"""What each plot shows, and drawing it. matplotlib is imported only when a plot is made."""
