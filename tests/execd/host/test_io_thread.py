from nostray.common.daemon.loop import Loop
from nostray.execd.host.io_thread import IoThread


def test_any_error_is_logged_and_the_thread_goes_on(capfd):
    loop, failures = Loop(), []
    thread = IoThread(loop, "test")
    thread.add(lambda: 1 / 0, failures.append)
    thread.add(lambda: None, lambda failure: (failures.append(failure), loop.stop()))
    loop.call_later(30, loop.stop)
    loop.run(thread.flush)
    assert [type(failure) for failure in failures] == [OSError, type(None)]
    assert "ZeroDivisionError" in capfd.readouterr().err
