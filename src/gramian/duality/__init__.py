"""Checks a fitted model's certificate against its data, without trusting the solver."""

from gramian.duality._verify import verify

__all__ = ["verify"]
