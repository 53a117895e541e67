"""Estimators to and from the model file."""
