"""R's expression syntax, its printing and evaluation, and term algebra."""
