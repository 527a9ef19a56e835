"""The daemon: streams, batching, control and events, on asyncio."""
