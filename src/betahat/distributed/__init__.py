"""Running betahat's tasks on a Dask cluster. Dask itself is imported only when it is used."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from betahat.runtime.errors import BetahatError, OptionError, import_extra
from betahat.runtime.executor import use_executor

_CONNECT_SECONDS = 5


@contextmanager
def use(client: Any) -> Iterator[Any]:
    """Inside `with bh.use(client):` the work runs on a Dask cluster, with the same results.

    Folds, candidates, groups, resamples, a forest's trees and the files of a glob become its tasks.

    Args:
        client: A `distributed.Client`, a cluster or a scheduler's address.

    Returns:
        A context manager.

    Examples:
        >>> from distributed import Client
        >>> with Client(processes=False, dashboard_address=None) as client, bh.use(client):
        ...     bh.cv(bh.Tree("medv ~ ."), bh.dataset("Boston"))
    """
    dask = import_extra("distributed", "dask")
    from betahat.distributed.cluster import ClusterExecutor

    with ExitStack() as stack:
        if not isinstance(client, dask.Client):
            client = _connect(dask, client)
            stack.callback(client.close)
        executor = ClusterExecutor(client)
        stack.callback(executor.forget_tables)
        stack.enter_context(use_executor(executor))
        yield client


def _connect(dask: Any, target: Any) -> Any:
    address = getattr(target, "scheduler_address", target)
    if not isinstance(address, str) or not address.strip():
        raise OptionError(
            "use takes a Dask client, a cluster, or a scheduler's address such as "
            f"'tcp://127.0.0.1:8786', not {target!r:.60}."
        )
    try:
        # Dask would keep trying for as long as it must wait for a scheduler that is only busy.
        if dask.comm.parse_address(address)[0] in ("tcp", "tls"):
            place = dask.comm.get_address_host_port(address)
            socket.create_connection(place, _CONNECT_SECONDS).close()
        return dask.Client(target, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BetahatError(
            f"Cannot reach a Dask scheduler at '{address}'. Check the address, which has the form "
            "tcp://HOST:PORT, and that `dask scheduler` is running there."
        ) from error
