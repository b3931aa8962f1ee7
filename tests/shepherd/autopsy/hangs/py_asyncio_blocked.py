import asyncio, queue
results = queue.Queue()
async def produce():
    await asyncio.sleep(0.1)
    results.put(1)
async def consume():
    return results.get()  # CAUSE
async def main():
    await asyncio.gather(produce(), consume())
asyncio.run(main())
# NAMES: consume | queue
