"""Scores trial sets and measures errors."""
