"""Outcomes that fall in categories: ordered ones (`polr`), and unordered ones (`multinom`)."""
