"""Data and model files. Nothing here imports scikit-learn, and SciPy only for sparse data."""
