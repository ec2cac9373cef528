"""One module or folder for each fitter."""
