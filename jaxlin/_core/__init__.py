"""The bottom layer: models, results, data access and input checks."""
