"""What every model shares: specs, fits, folds, scores, printing and saving."""
