"""R's number formatting, tables, HTML and plots: text, never statistics."""
