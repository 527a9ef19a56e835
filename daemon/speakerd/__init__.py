"""Live speaker verification."""
