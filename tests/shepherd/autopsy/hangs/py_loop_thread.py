import asyncio, threading
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
async def pinger():
    while True: await asyncio.sleep(3)
async def rows():
    yield 1
    await asyncio.Event().wait()  # CAUSE
async def call():
    async for _ in rows(): pass
keep = asyncio.run_coroutine_threadsafe(pinger(), loop)
asyncio.run_coroutine_threadsafe(call(), loop).result()
# NAMES: task "call"
