"""Marginal means, marginal effects and average predictions, for any fit."""
