"""Post every alert to a webhook, as JSON: post_alerts.py URL"""

import asyncio
import sys

import aiohttp

from speakerd_client import AsyncClient


async def main(url: str) -> None:
    timeout = aiohttp.ClientTimeout(total=10)
    async with AsyncClient() as client, aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as http:
        events = await client.subscribe(catch_up=False)
        print("listening", flush=True)
        async for event in events:
            if event.type == "alert":
                try:
                    (await http.post(url, json=vars(event))).release()
                except (aiohttp.ClientError, TimeoutError) as error:
                    print(f"the alert on {event.stream} was not delivered: {error!r}", file=sys.stderr)


asyncio.run(main(sys.argv[1]))
