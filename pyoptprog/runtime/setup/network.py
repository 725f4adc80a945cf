"""Whether this machine reaches Julia's servers."""

import os
import shutil
import urllib.request
from concurrent.futures import Future
from contextlib import suppress
from http.client import HTTPException
from threading import Thread
from urllib.parse import urlsplit

from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.relay import settle
from pyoptprog.runtime.setup import conda, remedies
from pyoptprog.runtime.setup.children import PYTHON, Child
from pyoptprog.runtime.setup.installation import evaluate

_PATIENCE_SECONDS = 5
_LIST_JULIAS = "from juliapkg.install_julia import all_julia_versions; all_julia_versions()"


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
    """Ask any Julia for its package server. Return None if Julia's download site answers."""
    code = "import Pkg; print(Pkg.pkg_server())"
    if executable := shutil.which("julia"):
        with suppress(SetupError):
            return evaluate(executable, code)
    # In a child, because juliapkg prints to standard output and has no time-out.
    listing = Child([*PYTHON, "-c", _LIST_JULIAS], "Julia's download site cannot be reached", "")
    try:
        listing.run(2 * _PATIENCE_SECONDS)
    except SetupError as error:
        with remedies.following(str(error)):
            return evaluate(conda.find_julia().executable, code)
    return None


def _failure(address: str) -> str | None:
    """Why a request to `address` fails, or None if it succeeds."""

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
