"""What the two model families have in common: evaluation, training and cross-validation."""
