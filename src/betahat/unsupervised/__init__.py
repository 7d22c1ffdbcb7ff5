"""PCA, factor analysis and clustering."""
