import asyncio, socket
async def pulse():
    while True: await asyncio.sleep(5)
async def ask(address):
    reader, writer = await asyncio.open_connection(*address)
    return await reader.readline()  # CAUSE
async def main():
    server = socket.create_server(("127.0.0.1", 0))
    beat = asyncio.create_task(pulse())
    await asyncio.wait_for(ask(server.getsockname()), 500)
asyncio.run(main())
# NAMES: TCP socket connected to 127.0.0.1
