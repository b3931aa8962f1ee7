"""A loopback proxy between an execd and its master, which can stall or delay the link."""

import asyncio
import signal
import threading
import time

import tomlkit

from nostray.common.config import read_table


class Proxy:
    """Puts itself between `host` and the master, by restarting that host's execd."""

    def __init__(self, cluster, host, delay=0.0):
        self.delay = delay  # of what the master sends
        self.refusing = False
        self._live = set()
        self._loop = asyncio.new_event_loop()
        config = cluster.dir / f"{host}.toml"
        table = read_table(config)
        self._master_port = int(table["master"].rpartition(":")[2])
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", 0)
        )
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        table["master"] = f"tcp://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        config.write_text(tomlkit.dumps(table))
        cluster.signal(host, signal.SIGTERM)
        cluster.revive(host)
        cluster.run("qstat", host=host)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result(10)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def stall(self):
        """Present connections stay open, and carry nothing more, not even their end."""
        self._live = set()

    async def _close(self):
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, from_execd, to_execd):
        writers = [to_execd]
        try:
            if not self.refusing:
                from_master, to_master = await asyncio.open_connection(
                    "127.0.0.1", self._master_port
                )
                writers.append(to_master)
                self._live.add(to_execd)
                await asyncio.gather(
                    self._pass(to_execd, from_execd, to_master, 0),
                    self._pass(to_execd, from_master, to_execd, self.delay),
                )
        except (OSError, asyncio.CancelledError):
            pass
        for writer in writers:
            writer.close()

    async def _pass(self, connection, reader, writer, delay):
        due = asyncio.Queue()

        async def read():
            while data := await reader.read(1 << 16):
                due.put_nowait((time.monotonic() + delay, data))
            due.put_nowait((0, b""))

        reading = asyncio.ensure_future(read())
        while True:
            when, data = await due.get()
            await asyncio.sleep(when - time.monotonic())
            if connection not in self._live:
                await asyncio.Future()
            if not data:
                await reading
                raise ConnectionResetError
            writer.write(data)
