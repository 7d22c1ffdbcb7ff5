"""Classifiers that model the predictors within each class, and apply Bayes' rule."""
