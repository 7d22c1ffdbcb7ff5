"""Tables that describe data before any model: counts and correlations."""
