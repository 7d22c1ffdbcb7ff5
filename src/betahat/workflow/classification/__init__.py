"""Judging a classifier from its predictions: confusion tables, ROC curves and calibration."""
