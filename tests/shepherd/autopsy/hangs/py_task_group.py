import asyncio, time, threading
def blocking():
    threading.Event().wait()  # CAUSE
async def one(): await asyncio.get_running_loop().run_in_executor(None, blocking)
async def other():
    while True: await asyncio.sleep(1)
async def main():
    t = asyncio.create_task(other())
    async with asyncio.TaskGroup() as g: g.create_task(one())
asyncio.run(main())
# NAMES: waiting for task "one"
