"""Starting Julia, threads, signals and forks, each in a process of its own."""

import os
import signal
import sys
import textwrap
from pathlib import Path

import pytest

from pyoptprog.runtime import sources
from pyoptprog.runtime.bridge import calls
from pyoptprog.runtime.setup import cache, depots

pytestmark = pytest.mark.usefixtures("julia")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and fork")

PRELUDE = f"""
import os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from pyoptprog import runtime

def probe(name, *arguments):
    return runtime.call("Main.Probes." + name, *arguments)

def load_probes():
    runtime.call("Main.include", {str(Path(__file__).with_name("probes.jl"))!r})

def in_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()
"""


def script(code):
    return PRELUDE + textwrap.dedent(code)


def own_environment():
    installation = calls.installation()
    return {
        **depots.variables(installation),
        "PYTHON_JULIACALL_EXE": installation.julia.executable,
        "PYTHON_JULIACALL_PROJECT": installation.project,
    }


def test_first_calls_come_from_several_threads_at_once(fresh_python):
    code = """
        assert "juliacall" not in sys.modules
        with ThreadPoolExecutor(4) as pool:
            print(list(pool.map(lambda n: runtime.call("Base.abs2", n), range(4))))
        load_probes()
        # As pytest does. Julia's collector must not be mistaken for a crash.
        import faulthandler; faulthandler.enable()
        print(probe("churn", np.ones(9)), in_thread(probe, "churn", np.ones(9)))
        print(runtime.info()["threads"], probe("meet", 3), in_thread(probe, "meet", 3))
    """
    assert fresh_python(script(code), PYOPTPROG_THREADS=3) == "[0, 1, 4, 9]\n9.0 9.0\n3 True True"


@posix_only
@pytest.mark.parametrize("start", ["runtime.start()", "in_thread(runtime.start)"])
def test_ctrl_c_raises_keyboard_interrupt_and_julia_goes_on(fresh_python, start):
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        others = signal.SIGUSR1, signal.SIGTERM, signal.SIGQUIT
        for number in others:
            signal.signal(number, lambda *_: print("warned"))
        {start}
        for number in others if sys.platform == "linux" else others[:1]:
            os.kill(os.getpid(), number)
        for wait in (lambda: runtime.call("Libc.systemsleep", 0.05), lambda: time.sleep(60)) * 2:
            try:
                print("waiting")
                for _ in range(1000):
                    wait()
                sys.exit("Ctrl-C was ignored")
            except KeyboardInterrupt:
                pass
        print(runtime.call("Base.max", 1, 2))
    """
    process = fresh_python.start(script(code), PYOPTPROG_THREADS=2)
    for _ in range(3 if sys.platform == "linux" else 1):
        assert process.stdout.readline() == "warned\n"
    for _ in range(4):
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
    assert fresh_python.finish(process) == "2"


@posix_only
def test_a_forked_child_is_told_to_use_spawn_and_a_spawned_one_works(fresh_python):
    code = """
        import multiprocessing

        if __name__ == "__main__":
            runtime.start()
            if os.fork() == 0:
                try:
                    in_thread(runtime.call, "Base.max", 1, 2)
                except runtime.SetupError as error:
                    print(error)
                sys.exit()
            print(os.wait()[1])
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(runtime.call, ("Base.max", 1, 2)), runtime.call("Base.max", 3, 4))
    """
    message, status, results = fresh_python(script(code), PYOPTPROG_THREADS=2).splitlines()
    assert "'spawn'" in message
    assert (status, results) == ("0", "2 4")


@pytest.mark.parametrize("through", ["directly", "jax"])
def test_python_exits_cleanly_while_a_daemon_thread_is_calling(fresh_python, through):
    if through == "jax":
        pytest.importorskip("jax")
    code = f"""
        import atexit

        def call(*ignored):
            runtime.call("Libc.systemsleep", 0.02)
            called.set()

        def keep_calling():
            while True:
                step()

        step, called = call, threading.Event()
        if {through == "jax"}:
            import jax
            from jax.experimental.buffer_callback import buffer_callback

            compiled = jax.jit(buffer_callback(call, jax.ShapeDtypeStruct((), "float32")))
            step = lambda: compiled().block_until_ready()
        thread = threading.Thread(target=keep_calling, daemon=True)
        # After Julia has shut down, which gives the thread the time to report its end.
        atexit.register(thread.join)
        runtime.start()
        thread.start()
        called.wait()
    """
    fresh_python(script(code))
    assert fresh_python.stderr == ""


def test_at_exit_a_daemon_threads_own_error_is_still_reported(fresh_python):
    code = """
        import atexit

        exiting = threading.Event()
        thread = threading.Thread(target=lambda: exiting.wait() / 0, daemon=True)
        thread.start()
        atexit.register(lambda: (exiting.set(), thread.join()))
        runtime.start()
    """
    fresh_python(script(code))
    assert "ZeroDivisionError" in fresh_python.stderr


def test_julias_exit_hooks_run_and_nothing_waits_for_its_threads(fresh_python, tmp_path):
    # A thread that reaches no safepoint would hold up Julia's own exit for ever.
    (tmp_path / "busy.jl").write_text("""
        hook() = ccall(:puts, Cint, (Cstring,), "hook")
        precompile(hook, ())
        atexit(hook)
        const ASLEEP = Threads.Atomic{Bool}(false)
        stuck() = (ASLEEP[] = true; while true ccall(:sleep, Cuint, (Cuint,), 100) end)
        hold() = (GC.enable(false); Threads.@spawn(stuck()); while !ASLEEP[] yield() end)
        nothing
    """)
    code = """
        from pyoptprog.runtime.bridge import host

        host._EXIT_SECONDS = 2
        runtime.call("Main.include", os.path.abspath("busy.jl"))
        runtime.call("Main.hold")
    """
    assert fresh_python(script(code), PYOPTPROG_THREADS=3) == "hook"


def test_a_failed_start_ends_the_command_with_one_error(fresh_python, tmp_path):
    (tmp_path / "empty").mkdir()
    broken = {**own_environment(), "PYTHON_JULIACALL_PROJECT": tmp_path / "empty"}
    code = "import sys; from pyoptprog.cli import main; sys.exit(main(['setup']))"
    process = fresh_python.start(code, **broken | {"JULIA_LOAD_PATH": "@"})
    said = process.communicate(timeout=120)[1]
    assert process.returncode == 2
    assert said.splitlines()[-1].startswith("error: Julia did not start")


@posix_only
def test_a_pool_can_join_a_thread_that_has_been_in_julia_after_its_exit(fresh_python):
    code = """
        import atexit, ctypes
        from pyoptprog.runtime import relay

        libc, handle = ctypes.CDLL(None), ctypes.c_void_p()
        called, dismissed = threading.Event(), threading.Event()

        @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
        def pooled(argument):
            relayed = runtime.call("Threads.threadid")
            relay.admit()
            print(runtime.call("Threads.threadid") != relayed)
            called.set()
            dismissed.wait()

        atexit.register(lambda: (dismissed.set(), print(libc.pthread_join(handle, None))))
        runtime.start()
        libc.pthread_create(ctypes.byref(handle), None, pooled, None)
        called.wait()
    """
    assert fresh_python(script(code)) == "True\n0"


def test_a_run_writes_nothing_uses_no_network_and_restores_the_environment(fresh_python, tmp_path):
    installation = calls.installation()
    if installation.way == "own":
        pytest.skip("the user's own environment has no record to start from")
    code = """
        import subprocess

        def exported():
            command = [sys.executable, "-c", "import os; print(sorted(os.environ.items()))"]
            return subprocess.check_output(command)

        def watch(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
            if writes or event in ("socket.connect", "subprocess.Popen", "os.mkdir"):
                seen.append((event, arguments))

        from pyoptprog import ProgramRegressor
        seen, before = [], exported()
        sys.addaudithook(watch)
        ProgramRegressor(epochs=1).fit(np.eye(4), np.arange(4)).predict(np.eye(4))
        print(seen)
        assert exported() == before
    """
    folders = depots.own(installation), Path(installation.project), sources.OPTPROG

    def files():
        return {file: file.stat().st_size for folder in folders for file in folder.rglob("*")}

    before, home = files(), tmp_path / "home"
    home.mkdir()
    # The mirror set-up keeps nothing in the home folder, so that too can be watched.
    moved = {"HOME": home} if installation.way == "mirror" else {}
    assert fresh_python(script(code), PYOPTPROG_CACHE=cache.folder(), **moved) == "[]"
    assert files() == before
    assert list(home.iterdir()) == []


def test_julia_starts_from_an_installation_that_has_no_record(fresh_python):
    code = f"""
        from pyoptprog.runtime.bridge import calls
        from pyoptprog.runtime.setup import ways
        from pyoptprog.runtime.setup.installation import Installation, Julia

        ways.prepare = lambda parts: sys.exit("it looked for a record")
        calls.start_from({calls.installation()!r})
        print(runtime.call("Base.max", 1, 2))
    """
    assert fresh_python(script(code)) == "2"


def test_the_users_own_environment_is_used_and_not_edited(fresh_python):
    project = Path(calls.installation().project, "Project.toml")
    before = project.read_bytes()
    code = "print(runtime.info()['way'], runtime.call('Base.active_project'))"
    assert fresh_python(script(code), **own_environment()) == f"own {project}"
    assert project.read_bytes() == before


def test_a_julia_that_the_user_started_serves_other_threads_too(fresh_python):
    code = """
        import juliacall
        try:
            in_thread(runtime.start)
        except runtime.SetupError as error:
            print(error)
        runtime.start()
        in_thread(load_probes)
        print(in_thread(probe, "litter"), probe("litter"), probe("churn", np.ones(9)))
        print(runtime.info()["way"], juliacall.Base.max(1, 2))
    """
    message, output = fresh_python(script(code), **own_environment()).split("\n", 1)
    assert "`pyoptprog.runtime.start()` once from that thread" in message
    assert output.split() == [str(40 * 2**20)] * 2 + ["9.0", "own", "2"]


@posix_only
@pytest.mark.parametrize(
    "endless",
    [
        "solve(op.UnrolledDescent(4000, steps=10**5), 2, rows=10**3)",
        "solve(op.TermSum(3000, solver='cholesky'), 3000, rows=10**3)",
        "op.ProgramRegressor(op.UnrolledDescent(20, 10**4), epochs=1).fit(X, X[:, 0])",
    ],
)
def test_a_signal_stops_a_call_that_would_last_minutes(fresh_python, endless):
    code = f"""
        import pyoptprog as op

        def solve(program, outputs, rows):
            return program.solve(program.init(2, outputs, 0), X[:rows]).y

        X = np.random.default_rng(0).normal(size=(10**6, 2))
        before = solve(op.TermSum(5), 2, rows=9)
        # The signal must find every import done. If it interrupts one that runs `exec`, Python
        # exits as if the KeyboardInterrupt had not been caught.
        op.ProgramRegressor(op.UnrolledDescent(20, 1), epochs=1).fit(X[:30], X[:30, 0])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.7)
        try:
            {endless}
        except KeyboardInterrupt:
            print((solve(op.TermSum(5), 2, rows=9) == before).all())
    """
    assert fresh_python(script(code)) == "True"
