"""Data files and saved models. Importing this package needs only the core dependencies."""
