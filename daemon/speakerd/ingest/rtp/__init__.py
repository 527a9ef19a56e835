"""RTP (RFC 3550 and 3551)."""
