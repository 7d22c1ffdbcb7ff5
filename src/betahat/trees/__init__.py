"""Trees, forests, boosting and imputation, on one binning step, node format and predictor."""
