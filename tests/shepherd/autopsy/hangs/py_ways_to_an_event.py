import collections, functools, logging, os, threading, types
done, closing = threading.Event(), threading.Event()
class Slotted:
    __slots__ = ("flag",)
    def finish(self): self.flag.set()
class Scope:
    def __enter__(self): pass
    def __exit__(self, *_): done.set()
class Notifier(logging.Handler):
    def emit(self, record): done.set()
def steps(flag): yield flag.set()
slotted, state, log = Slotted(), types.ModuleType("state"), logging.getLogger("job")
slotted.flag = state.event = done
log.addHandler(Notifier())
def through(holder, use):
    os.read(0, 1)  # CAUSE
    use(holder)
def clean_up():
    closing.wait()  # INNOCENT
ways = {
    "partial": (functools.partial(done.set), lambda it: it()),
    "deque": (collections.deque([done]), lambda it: it.pop().set()),
    "numbered": ({1: None, 2: done, 3: None}, lambda it: it[2].set()),
    "ordered": (collections.OrderedDict(a=done), lambda it: it["a"].set()),
    "record": (collections.namedtuple("Record", "flag")(done), lambda it: it.flag.set()),
    "slots": (slotted, lambda it: it.finish()),
    "with": (Scope, lambda it: it().__exit__()),
    "module": (state, lambda it: it.event.set()),
    "getattr": (state, lambda it: getattr(it, "event").set()),
    "logger": (log, lambda it: it.error("over")),
    "generator": (steps(done), next),
    "long": ([*range(2000), done], lambda it: it[-1].set()),
}
for name in ways: threading.Thread(target=through, args=ways[name], name=name, daemon=True).start()
threading.Thread(target=clean_up, daemon=True).start()
done.wait()  # ALSO
# NAMES: 12 threads are at this point
