"""The SVM's solvers, its certificate and its derivatives."""
