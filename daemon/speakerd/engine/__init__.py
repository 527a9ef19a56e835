"""Audio in, scores out: synchronous, with no I/O, no clock and no sockets."""
