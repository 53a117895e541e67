"""Fitted preprocessing, as plain data."""
