"""Links, variances, deviances and likelihoods: row-wise maths only."""
