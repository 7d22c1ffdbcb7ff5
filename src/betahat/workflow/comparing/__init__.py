"""`compare`: many models on the same folds, and the choice among them."""
