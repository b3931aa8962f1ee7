import asyncio
async def fetch():
    await asyncio.Event().wait()  # CAUSE
async def main():
    await asyncio.gather(fetch(), asyncio.sleep(0))
asyncio.run(main())
# NAMES: task "fetch"
