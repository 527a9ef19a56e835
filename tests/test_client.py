"""What the Python client does beyond single requests."""

import asyncio

import pytest

from speakerd_client import AsyncClient, Client, DaemonError, NoDaemonError
from support import CLIPS, Daemon, s16, until_end


def test_many_tasks_share_one_async_client(client, clips):
    async def call(own, clip, number):
        deciding = asyncio.create_task(own.wait_for_decision(name := f"{clip}-{number}"))
        stream = await own.open(16_000, "owner", stream=name)
        await stream.send(s16(clips[clip]))
        return (await deciding).decision, (await stream.close()).decision

    async def main():
        async with AsyncClient(client.status()["control"]) as own:
            events = await own.subscribe("owner-0")
            results = await asyncio.gather(*(call(own, clip, n) for clip in ("owner", "impostor") for n in range(5)))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(own.wait_for_decision("absent"), 0.3)
            with pytest.raises(DaemonError, match="nobody is enrolled"):
                await own.verify_file("absent", CLIPS["owner"])
            async for event in events:
                assert event.stream == "owner-0"
                if event.type == "end":
                    break
            return results

    assert asyncio.run(main()) == [("accept", "accept")] * 5 + [("reject", "reject")] * 5


def test_a_late_subscriber_catches_up_from_the_snapshot(client, clips):
    stream = client.open(16_000, "owner")
    stream.send(s16(clips["owner"]))
    stream.sync()
    late, fresh = client.subscribe(), client.subscribe(catch_up=False)
    assert [(event.stream, event.decision) for event in late.waiting()] == [(stream.id, "accept")]
    assert fresh.receive(0.1) is None
    assert client.wait_for_decision(stream.id).decision == "accept"
    assert client.wait_for_decision("absent", timeout_s=0.1) is None
    assert stream.close() == until_end(late)[-1]
    assert late.lost == 0


def test_a_client_outlasts_its_daemon_and_reports_what_it_lost(data_dir):
    with Daemon(data_dir) as first, first.client() as client:
        events = client.subscribe()
        client.open(8_000, stream="before")
        assert events.receive(30).stream == "before"
        first.process.kill()
        with pytest.raises(NoDaemonError):
            client.wait_for_decision("before")
        with Daemon(data_dir):
            client.open(8_000, stream="after")
            assert events.receive(30).stream == "after"
            assert events.receive(1) is None
            assert events.lost == 1


def test_a_daemon_that_is_not_there_is_an_error(tmp_path):
    async def ask():
        async with AsyncClient(f"ipc://{tmp_path}/absent") as client:
            await client.status()

    for attempt in (Client, lambda: asyncio.run(ask())):
        with pytest.raises(NoDaemonError, match="start one with"):
            attempt()
