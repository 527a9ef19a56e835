"""Enrolled speakers on disk."""
