"""Nobody pays twice for a row: results are found again by the hash of the model's inputs."""

import threading
import time
from functools import lru_cache

import numpy as np
import pyarrow as pa

from corert.job.work import Task
from corert.storage.hashes import HASH_BYTES, hash_rows
from corert.storage.stored import StoredRows, read_hashes

_MOST_SHARE = 0.03
_TRIAL_CELLS = 1 << 14
_TRIAL_KEYS = 1024
_KEY = f"S{HASH_BYTES}"


class Hasher:
    """Hashes rows, until that shows itself to cost over 3% of the worker's time.

    It goes on at any cost where nothing else in the output could tell which rows it holds.
    """

    def __init__(self, task: Task) -> None:
        self._bound = task.bound
        self._columns = list(task.bound.model_columns)
        types = [task.read_schema.field(name).type for name in self._columns]
        # A sequence's results cannot confirm a row, and a path does not show a changed picture.
        self._optional = not (task.reusable or task.bound.follows_paths or task.bound.sequence_key)
        # Texts and pictures nearly always repay it, so they get longer to show that.
        # More columns than a pair of texts has are features, even where CSV gives them as text.
        features = len(types) > 2 or all(map(_is_numeric, types))
        self._free_seconds = 0.01 if features else 0.2
        self._trial_rows = max(_TRIAL_CELLS // max(len(types), 1), 256)
        self._on = True
        self._began: float | None = None
        self._seconds = 0.0

    def hash(self, table: pa.Table, whole: pa.Table) -> np.ndarray | None:
        """`table` has the model's inputs, and `whole` the kept columns too."""
        self._began = self._began or time.perf_counter()
        hashes = [np.empty((0, HASH_BYTES), np.uint8)]
        for start in range(0, len(table), self._trial_rows):
            allowed = self._free_seconds + _MOST_SHARE * (time.perf_counter() - self._began)
            if self._on and self._optional and self._seconds > allowed:
                self._optional = self._kept_columns_identify(whole)
                self._on = not self._optional
            if not self._on:
                return None
            began = time.thread_time()
            hashes.append(hash_rows(table.select(self._columns).slice(start, self._trial_rows)))
            self._seconds += time.thread_time() - began
        return np.concatenate(hashes)

    def _kept_columns_identify(self, table: pa.Table) -> bool:
        kept = self._bound.kept_columns
        if not kept or set(self._columns) <= set(kept):
            return bool(kept)
        sample = hash_rows(table.select(kept).slice(0, _TRIAL_KEYS)).view(_KEY)
        return len(np.unique(sample)) > 0.9 * len(sample)


def _is_numeric(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _is_numeric(kind.storage_type)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _is_numeric(kind.value_type)
    return pa.types.is_primitive(kind) or pa.types.is_decimal(kind)


class ReuseIndex:
    """The hashes of the parts being replaced, a partition or two at a time. Threads share it."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._lock = threading.Lock()
        self._sorted = lru_cache(2)(self._load)

    def find(
        self, partition: str, hashes: np.ndarray, any_version: np.ndarray, stored: StoredRows
    ) -> tuple[np.ndarray, list[pa.Table]]:
        """Which rows have a result already, and those results in the same order.

        For the rows of `any_version`, the first half of the hash is enough.
        """
        parts = self._task.reusable[partition]
        with self._lock:
            keys, order, starts = self._sorted(partition)
        wanted = hashes.view("<u8").copy()
        wanted[any_version, 1] = 0
        places = np.searchsorted(keys, wanted.view(_KEY).reshape(-1), sorter=order)
        places = order[places.clip(max=len(keys) - 1)]
        same = keys[places].view("<u8").reshape(-1, 2) == wanted
        rows = np.flatnonzero(same[:, 0] & (same[:, 1] | any_version))
        rows = rows[np.argsort(places[rows], kind="stable")]
        places = places[rows]
        owners = np.searchsorted(starts, places, "right") - 1
        return rows, [
            table
            for owner in np.unique(owners)
            for table in stored.take(parts[owner], places[owners == owner] - starts[owner])
        ]

    def _load(self, partition: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        folder, parts = self._task.folder, self._task.reusable[partition]
        starts = np.cumsum([0, *(part.rows for part in parts)])
        hashes = np.zeros((starts[-1], HASH_BYTES), np.uint8)

        def load(index: int) -> None:
            if (found := read_hashes(folder, parts[index])) is not None:
                hashes[starts[index] : starts[index + 1]] = found

        folder.each(load, range(len(parts)))
        keys = hashes.view(_KEY).reshape(-1)
        return keys, np.argsort(keys), starts
