"""Steps that are learned before a model, inside each fold."""
