"""`relay.py SOCKET PORT` joins a Unix socket, which is seen outside the engine's network namespace, to its port."""

import asyncio
import sys
from contextlib import closing, suppress


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()


async def main(path: str, port: int) -> None:
    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            answers, requests = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(_copy(reader, requests), _copy(answers, writer))

    await (await asyncio.start_unix_server(join, path)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
