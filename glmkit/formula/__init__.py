"""R's expression syntax, its printing and evaluation, and the algebra of terms."""
