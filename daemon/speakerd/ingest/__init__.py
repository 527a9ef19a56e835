"""Where audio comes from, one module a source."""
