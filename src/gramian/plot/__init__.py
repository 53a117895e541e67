"""Pictures of kernels and models. Each function takes `ax=` and returns the axes.

They need Matplotlib: ``pip install 'gramian[plot]'``.
"""

from gramian.plot._boundary import boundary
from gramian.plot._kernels import bumps, kernel
from gramian.plot._paths import convergence, path
from gramian.plot._search import search

__all__ = ["boundary", "bumps", "convergence", "kernel", "path", "search"]
