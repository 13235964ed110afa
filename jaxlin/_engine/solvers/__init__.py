"""The methods for `½‖w‖² + Σ cost · loss`, one a file, and the parts that they share."""
