import asyncio, os
async def archive(records):
    while True: await records.get()
async def convert(name):
    child = await asyncio.create_subprocess_exec("cat", name, stdout=asyncio.subprocess.PIPE)
    await child.communicate()  # ALSO
async def main():
    os.mkfifo("frames")
    server = await asyncio.start_server(print, "127.0.0.1", 0)
    helpers = [asyncio.create_task(it) for it in (archive(asyncio.Queue()), server.serve_forever())]
    await asyncio.gather(convert("/dev/null"), convert("frames"))
asyncio.run(main())
# NAMES: (cat frames) | FIFO frames
