"""The servers of the cluster tests and benchmarks end their own processes, and no others."""

import pytest

from servers import Server


def test_a_server_that_cannot_start_owns_no_process(tmp_path):
    server = Server(tmp_path, [tmp_path / "not-installed"], lambda: True)
    assert server.processes() == []  # first, since a failed start kills what this lists
    with pytest.raises(FileNotFoundError, match="not-installed"), server:
        pass


def test_a_killed_server_owns_no_process_until_it_starts_again(tmp_path):
    with Server(tmp_path, ["sleep", "60"], lambda: True) as server:
        (first,) = server.processes()
        server.kill()
        assert not first.is_running() and server.processes() == []
        server.start()
        (second,) = server.processes()
    assert not second.is_running()
