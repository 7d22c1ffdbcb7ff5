"""Clustering, and the distances and scores that go with it."""
