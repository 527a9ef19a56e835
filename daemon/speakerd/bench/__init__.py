"""Measures a real daemon under live calls, on loopback."""
