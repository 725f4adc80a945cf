"""Whether this machine reaches Julia's servers."""

import os
import shutil
import subprocess
import urllib.request
from concurrent.futures import Future
from contextlib import suppress
from http.client import HTTPException
from threading import Thread
from urllib.parse import urlsplit

from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.relay import settle
from pyoptprog.runtime.setup import conda
from pyoptprog.runtime.setup.children import PYTHON
from pyoptprog.runtime.setup.installation import evaluate

_PATIENCE_SECONDS = 5


def obstacle() -> str | None:
    """Why Julia's package server cannot be used, or None if nothing shows that it cannot."""
    server = os.environ.get("JULIA_PKG_SERVER")
    if server is None:
        server = _default_server()
    if not server:
        # An empty setting tells Julia to use Git instead of a server.
        return None
    address = server if "://" in server else f"https://{server}"
    failure = _failure(f"{address.rstrip('/')}/registries")
    host = urlsplit(address).netloc.rpartition("@")[2]
    return failure and f"Julia's package server, {host}, cannot be reached ({failure})"


def _default_server() -> str | None:
    """Only a Julia knows it, of any version. Without one, its download site answers for both."""
    code = "import Pkg; print(Pkg.pkg_server())"
    if executable := shutil.which("julia"):
        with suppress(SetupError):
            return evaluate(executable, code)
    return None if _lists_julias() else evaluate(conda.find_julia().executable, code)


def _lists_julias() -> bool:
    """In a child, because juliapkg prints to standard output and waits without a limit."""
    code = "from juliapkg.install_julia import all_julia_versions; all_julia_versions()"
    try:
        command = [*PYTHON, "-c", code]
        subprocess.run(command, capture_output=True, check=True, timeout=2 * _PATIENCE_SECONDS)
    except subprocess.SubprocessError:
        return False
    return True


def _failure(address: str) -> str | None:
    def request() -> None:
        urllib.request.build_opener().open(address, timeout=_PATIENCE_SECONDS).close()

    # In a thread, because a socket's time-out does not cover looking the name up.
    answer: Future[None] = Future()
    Thread(target=settle, args=(answer, request), daemon=True).start()
    try:
        answer.result(_PATIENCE_SECONDS)
    except (OSError, HTTPException, ValueError) as error:
        # A private server asks for credentials, which Julia has and this check does not.
        if getattr(error, "code", None) != 401:
            return str(getattr(error, "reason", error)) or "no answer"
    return None
