"""Keeping what is made of each partition between passes: on a cluster, in memory or on disk."""

import mmap
import pickle
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NamedTuple

import cloudpickle
import dask
import dask.local
import dask.threaded
from dask.base import get_scheduler, persist
from dask.delayed import delayed

Delayed = Any  # a Dask Delayed

HELD_BYTES = 2**28  # without a cluster, this much is kept in memory, and the rest on disk
SPARE_BYTES = 2**30  # of the disk, which are left free
_ALIGNMENT = 64
_MAPPED_BYTES = 2**20  # smaller arrays are copied, lest one of them keep a whole map in memory


class Kept:
    """One value for each partition, made once, and made again if it has been lost."""

    def __init__(self, make: Callable[[], list[Delayed]]) -> None:
        self.make = make
        self.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, (self.make,)

    def release(self) -> None:
        """Free the memory and the disk."""
        self._store, self._persisted = _Store(), list[Delayed]()

    def tasks(self, last_use: bool = False) -> list[Delayed]:
        """Give a task for each value. After their `last_use`, the values are freed."""
        get = scheduler()
        if (client := _client_of(get)) is not None:
            if not _are_held(self._persisted, client):
                self._persisted = list(persist(*self.make(), optimize_graph=False))
            tasks = self._persisted
        elif get in (dask.threaded.get, dask.local.get_sync):
            tasks = self._store.tasks(self.make, last_use)
        else:  # other processes can reach neither this one's memory nor its nameless file
            tasks = self.make()
        if last_use:
            self.release()
        return tasks


def scheduler() -> Any:
    """Give the scheduler that the user has chosen, or a local one if that can no longer run."""
    try:
        get = get_scheduler() or dask.threaded.get
    except (RuntimeError, ValueError):  # Dask is still set to use a client that has closed
        get = dask.threaded.get
    if (client := _client_of(get)) is not None and client.status != "running":
        get = dask.threaded.get
    if get is dask.threaded.get and not threading.main_thread().is_alive():
        return dask.local.get_sync  # pools of threads close when the main thread ends
    return get


def _client_of(get: Any) -> Any:
    owner, distributed = getattr(get, "__self__", None), sys.modules.get("distributed")
    return owner if distributed and isinstance(owner, distributed.Client) else None


def _are_held(tasks: list[Delayed], client: Any) -> bool:
    """Tell whether a cluster has these results or will make them again, as after a worker dies."""
    futures = sys.modules["distributed"].futures_of(tasks)
    return bool(futures) and all(
        future.client is client and future.status not in ("cancelled", "error")
        for future in futures
    )


class _OnDisk(NamedTuple):
    """Where a value's arrays lie in the file, with its pickle last."""

    start: int
    extents: list[range]  # from the start


class _Store:
    """Values in memory while there is room, and then in a temporary file.

    The file is its owner's alone and has no name, so it goes even if the process is killed.
    """

    def __init__(self) -> None:
        self.values: dict[int, object] = {}
        self.count: int | None = None
        self.held = self.end = 0  # bytes in memory, and in the file
        self.file: IO[bytes] | None = None
        self.lock = threading.Lock()

    def tasks(self, make: Callable[[], list[Delayed]], last_use: bool) -> list[Delayed]:
        fresh = [] if len(self.values) == self.count else make()
        self.count = self.count or len(fresh)
        get, put = (delayed(f, pure=False) for f in (self.get, self.put))

        def task(i: int) -> Delayed:
            if i in self.values:
                return get(i, last_use)
            return fresh[i] if last_use else put(i, fresh[i])

        return [task(i) for i in range(self.count)]

    def put(self, number: int, value: object) -> object:
        size = sys.getsizeof(value)
        with self.lock:
            if self.held + size <= HELD_BYTES:
                self.held += size
                self.values[number] = value
            elif (written := self._write(value, size)) is not None:
                self.values[number] = written
        return value

    def get(self, number: int, last_use: bool) -> object:
        value = self.values.pop(number) if last_use else self.values[number]
        if not isinstance(value, _OnDisk):
            return value
        assert self.file is not None
        size = value.extents[-1].stop
        view = memoryview(
            mmap.mmap(self.file.fileno(), size, access=mmap.ACCESS_COPY, offset=value.start)
        )
        *buffers, pickled = (view[extent.start : extent.stop] for extent in value.extents)
        arrays = [b if len(b) >= _MAPPED_BYTES else bytearray(b) for b in buffers]
        return pickle.loads(pickled, buffers=arrays)

    def _write(self, value: object, size: int) -> _OnDisk | None:
        """Give None if the disk has no room: that partition is then read again in each pass."""
        buffers: list[pickle.PickleBuffer] = []
        try:
            folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
            if shutil.disk_usage(folder).free < size + SPARE_BYTES:
                return None
            if self.file is None:
                self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                weakref.finalize(self, _discard, self.file)
            pickled = cloudpickle.dumps(value, 5, buffers.append)
            start, extents = _round_up(self.end, mmap.ALLOCATIONGRANULARITY), []
            self.end = start
            for chunk in (*(buffer.raw() for buffer in buffers), pickled):
                place = self.file.seek(_round_up(self.end, _ALIGNMENT))
                self.end = place + self.file.write(chunk)
                extents.append(range(place - start, self.end - start))
            self.file.flush()
        except OSError:
            return None
        return _OnDisk(start, extents)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # a full disk may have left bytes that cannot be flushed
        file.close()


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
