"""R's formulas: from text to terms, and from a table to numbers."""
