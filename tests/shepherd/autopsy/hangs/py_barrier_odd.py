import multiprocessing, socket
context = multiprocessing.get_context("fork")
barrier = context.Barrier(24)
def train(rank):
    if rank == 11:
        store = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(store.getsockname()).recv(1)  # CAUSE
    barrier.wait()  # ALSO
workers = [context.Process(target=train, args=(rank,)) for rank in range(24)]
for each in workers: each.start()
for each in workers: each.join()
# NAMES: TCP socket
