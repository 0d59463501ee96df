"""A load of ready-made requests on a local port, light enough to leave the server the limit."""

import asyncio
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import uvloop


class Rate(NamedTuple):
    per_s: float
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, latencies_s: list[float], seconds: float) -> "Rate":
        p50_ms, p99_ms = (1000 * np.percentile(latencies_s, [50, 99])).round(2).tolist()
        return cls(len(latencies_s) / seconds, p50_ms, p99_ms)


def load(port: int, bodies: Iterator[bytes], connections: int, seconds: float) -> Rate:
    """Each connection sends its next request as soon as it has an answer. Every answer must be a whole one."""
    latencies = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (sent := time.perf_counter()) < began + seconds:
            body = next(bodies)
            head = b"POST /rank HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d"
            writer.write(head % len(body) + b"\r\n\r\n" + body)
            headers = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            assert headers.startswith(b"HTTP/1.1 200") and b"missing_features" not in answer, answer
            latencies.append(time.perf_counter() - sent)
        writer.close()

    async def clients() -> None:
        await asyncio.gather(*(client() for _ in range(connections)))

    began = time.perf_counter()
    uvloop.run(clients())
    return Rate.of(latencies, time.perf_counter() - began)
