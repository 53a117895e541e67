"""`gramian train`: `plan` reads and checks, `fitting` does the work, and `command` tells of it."""
