"""Many solves as one job: pairs of classes, and the folds that calibrate probabilities."""
