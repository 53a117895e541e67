"""`gramian train`. `command` orders the steps: `plan`, `fitting`, saving and `results`."""
