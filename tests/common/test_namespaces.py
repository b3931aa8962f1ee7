import os
from concurrent.futures import ThreadPoolExecutor

from nostray.common.linux import namespaces
from tests.support import IS_ROOT, require


def test_a_visit_leaves_nothing_and_drops_no_segment_of_the_hosts(tmp_path, monkeypatch):
    require(IS_ROOT, "needs root")
    written_in = []
    monkeypatch.setattr(namespaces, "try_write_file", lambda *_: written_in.append(where()))

    def where():
        return [os.readlink(f"/proc/thread-self/ns/{kind}") for kind in ("ipc", "mnt")]

    def travel():
        home, held = where(), os.listdir("/proc/self/fd")
        for link in (str(tmp_path / "ipc"), ""):
            visit = namespaces.Visit()
            visit.enter(str(tmp_path), link)
            assert list(map(str.__eq__, where(), home)) == [not link, False]
            visit.drop_segments()
            assert visit.leave()
            assert (where(), os.listdir(tmp_path)) == (home, [])
        assert os.listdir("/proc/self/fd") == held
        assert [ipc == home[0] for ipc, _ in written_in] == [False]

    with ThreadPoolExecutor() as thread:
        thread.submit(travel).result()
