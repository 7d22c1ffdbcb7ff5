"""Growing trees best leaf first, for boosting."""
