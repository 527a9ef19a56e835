"""The WebSocket dialects of Twilio, FreeSWITCH and Asterisk."""
