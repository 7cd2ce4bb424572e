import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from gpusvm.backends import blas as module
from gpusvm.backends.blas import one_blas_thread
from gpusvm.backends.threads import Threads, spans

PATIENCE = 30  # seconds, spent only when a test is failing


def blas_threads():
    return {library.num_threads for library in module._blas.libraries}


def on_every_thread(threads, task):
    barrier = threading.Barrier(threads.count, timeout=PATIENCE)

    def meet(item):
        barrier.wait()
        return task(item)

    return threads.map(meet, range(threads.count))


def test_results_are_in_order():
    with Threads(3) as threads:
        assert threads.map(str, iter(range(200))) == [str(i) for i in range(200)]
        assert threads.map(str, []) == []


def test_the_caller_and_its_helpers_work_at_once_and_the_helpers_end():
    with Threads(3) as threads:
        workers = set(on_every_thread(threads, lambda _: threading.current_thread()))
    assert len(workers) == 3
    assert [worker for worker in workers if worker.is_alive()] == [threading.current_thread()]


def test_a_nested_map_stays_in_its_thread():
    def task(_):
        return set(threads.map(lambda _: threading.get_ident(), range(9))), threading.get_ident()

    with Threads(2) as threads:
        assert all(inner == {outer} for inner, outer in on_every_thread(threads, task))


def test_helpers_share_the_error_state_of_numpy():
    with Threads(2) as threads, np.errstate(over="raise"):
        assert on_every_thread(threads, lambda _: np.geterr()["over"]) == ["raise"] * 2


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_stops_the_other_tasks_and_reaches_the_caller(error, in_caller):
    caller, finished = threading.get_ident(), []

    def task(_):
        if (threading.get_ident() == caller) == in_caller:
            raise error("the cause")
        for _ in range(1000 * PATIENCE):
            threads.check()
            threading.Event().wait(0.001)
        finished.append(True)

    with Threads(2) as threads:
        with pytest.raises(error, match="the cause"):
            on_every_thread(threads, task)
        assert not finished
        assert threads.map(abs, [-1, -2]) == [1, 2]


class OwnLimits(threading.local):
    """A library that has a limit for each thread, as MKL does."""

    internal_api = "mkl"
    num_threads = 8

    def set_num_threads(self, count):
        self.num_threads = count


@pytest.fixture
def elsewhere():
    """Calls a function in another thread, which stays alive. BLAS has two threads."""
    if not blas_threads():
        pytest.skip("threadpoolctl cannot control this BLAS")

    def set_for_good(limits):  # by a thread that ends, and so does not stay in charge
        with ThreadPoolExecutor(1) as brief:
            brief.submit(threadpool_limits, limits, "blas").result()

    before = max(blas_threads())
    set_for_good(2)
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()
    set_for_good(before)


def entered(kind, *arguments):
    context = kind(*arguments)
    context.__enter__()
    return lambda: context.__exit__(None, None, None)


def test_blas_is_held_at_one_thread_until_the_last_holder_leaves(elsewhere):
    with one_blas_thread():
        leave = elsewhere(entered, one_blas_thread)
    assert blas_threads() == {1}
    elsewhere(leave)
    assert blas_threads() == {2}
    with threadpool_limits(1):  # no thread of ours has stayed in charge
        assert blas_threads() == {1}


def test_a_limit_that_ends_during_ours_is_not_brought_back(elsewhere):
    leave = elsewhere(entered, threadpool_limits, 1, "blas")
    with one_blas_thread():
        elsewhere(leave)
    assert blas_threads() == {2}


def test_ours_holds_inside_a_higher_limit_of_another_thread(elsewhere):
    leave = elsewhere(entered, threadpool_limits, 3, "blas")
    with one_blas_thread():
        assert blas_threads() == {1}
    assert blas_threads() == {3}
    elsewhere(leave)
    assert blas_threads() == {2}


def test_a_limit_that_is_set_during_ours_stays(elsewhere):
    with one_blas_thread():
        threadpool_limits(3, "blas")
    assert blas_threads() == {3}


@pytest.mark.skipif(
    not hasattr(threadpoolctl.OpenBLASController, "clear_controlling_thread"),
    reason="before 3.8, threadpoolctl does not show that another thread's limit is in force",
)
@pytest.mark.parametrize("limit", [1, 2, 3])
def test_a_limit_that_outlasts_ours_does_not_bring_ours_back(elsewhere, limit):
    with one_blas_thread():
        leave = elsewhere(entered, threadpool_limits, limit, "blas")
    with one_blas_thread():
        pass
    assert blas_threads() == {limit}
    elsewhere(leave)
    for thread in threading.enumerate():
        if thread.name == "BLAS limit":
            thread.join(PATIENCE)
    assert blas_threads() == {2}


def test_the_limit_can_be_lifted_for_a_while(elsewhere):
    with one_blas_thread():
        with one_blas_thread(False):
            assert blas_threads() == {2}
        assert blas_threads() == {1}


def test_our_own_limit_does_not_lower_the_default(elsewhere, monkeypatch):
    monkeypatch.setattr(module, "usable_cores", lambda: 8)
    with one_blas_thread(), Threads(None) as threads:
        assert threads.count == 2


def test_limits_that_belong_to_threads_are_set_and_given_back_in_each(monkeypatch):
    monkeypatch.setattr(module._blas, "libraries", [OwnLimits()])
    with Threads(3) as threads:
        with one_blas_thread():
            assert on_every_thread(threads, lambda _: blas_threads()) == [{1}] * 3
        assert on_every_thread(threads, lambda _: blas_threads()) == [{8}] * 3


def test_jobs_side_by_side_share_the_machine(monkeypatch):
    monkeypatch.setattr("gpusvm.backends.threads.usable_cores", lambda: 8)
    with Threads(8) as first:
        with Threads(2) as second:
            assert (first.share, second.share) == (0.5, 0.25)
        assert first.share == 1


@pytest.mark.parametrize(("value", "count"), [("1", 1), ("3,2", 3), ("", 8), ("0", 8), ("-1", 8)])
@pytest.mark.parametrize("name", module._LIMIT_VARIABLES)
def test_without_a_blas_the_default_follows_the_environment(monkeypatch, name, value, count):
    monkeypatch.setattr(module, "usable_cores", lambda: 8)
    monkeypatch.setattr(module._blas, "libraries", [])
    for other in module._LIMIT_VARIABLES:
        monkeypatch.delenv(other, raising=False)
    monkeypatch.setenv(name, value)
    with Threads(None) as threads:
        assert threads.count == count


@pytest.mark.parametrize(("n_jobs", "count"), [(None, 8), (-1, 8), (-3, 6), (-99, 1), (12, 12)])
def test_n_jobs_counts_as_in_joblib(monkeypatch, n_jobs, count):
    monkeypatch.setattr(module, "usable_cores", lambda: 8)
    monkeypatch.setattr(module._blas, "libraries", [OwnLimits()])
    with Threads(n_jobs) as threads:
        assert threads.count == count


def test_the_default_follows_a_limit_on_blas(monkeypatch):
    if not blas_threads():
        pytest.skip("threadpoolctl cannot control this BLAS")
    monkeypatch.setattr(module, "usable_cores", lambda: 8)
    with threadpool_limits(1), Threads(None) as threads:
        assert threads.count == 1


@given(st.integers(0, 500), st.integers(0, 600), st.integers(1, 64))
def test_spans_cover_the_range_once(length, most, multiple):
    pieces = [range(length)[span] for span in spans(length, most, multiple)]
    assert [i for piece in pieces for i in piece] == list(range(length))
    assert all(0 < len(piece) < max(1, most) + multiple for piece in pieces)
    assert all(piece.start % multiple == 0 for piece in pieces)


def test_a_limit_that_was_set_over_ours_without_a_with_block(elsewhere):
    with one_blas_thread():
        other = elsewhere(threadpool_limits, 2, "blas")
    elsewhere(other.restore_original_limits)
    for thread in threading.enumerate():
        if thread.name == "BLAS limit":
            thread.join(10)
    assert blas_threads() == {2}
