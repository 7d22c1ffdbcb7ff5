"""Multiple imputation: inference from a table with gaps."""
