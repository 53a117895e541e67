"""LIBSVM's programs. They start quickly: none imports scikit-learn, Typer or Rich."""
