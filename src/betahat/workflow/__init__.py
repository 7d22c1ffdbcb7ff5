"""Work that is written once for every model: validation, tuning and comparison."""
