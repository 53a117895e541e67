"""scikit-learn's interface: validate, call down, name the results."""
