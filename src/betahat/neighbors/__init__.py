"""Distances, exact search and k nearest neighbours."""
