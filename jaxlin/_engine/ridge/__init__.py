"""Ridge's solvers and its derivatives."""
