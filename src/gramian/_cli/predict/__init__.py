"""`gramian predict`."""
