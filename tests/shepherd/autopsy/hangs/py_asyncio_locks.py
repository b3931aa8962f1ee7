import asyncio
async def move(first, second):
    async with first:
        await asyncio.sleep(0.05)
        async with second:  # CAUSE
            pass
async def archive(records):
    while True: await records.get()
async def tick():
    while True: await asyncio.sleep(5)
async def main():
    one, two = asyncio.Lock(), asyncio.Lock()
    helpers = [asyncio.create_task(archive(asyncio.Queue())), asyncio.create_task(tick())]
    await asyncio.wait([asyncio.create_task(move(one, two)), asyncio.create_task(move(two, one))])
asyncio.run(main())
# NAMES: deadlock | lock held by task
