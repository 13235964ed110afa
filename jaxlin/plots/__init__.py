"""Figures of a sweep, from NumPy arrays. They need matplotlib, but no display and no pyplot."""
