"""Growing trees depth first, for a single tree and for forests."""
