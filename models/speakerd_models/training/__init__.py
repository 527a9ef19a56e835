"""Makes a bundle from speech."""
