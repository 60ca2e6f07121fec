"""Read-only, memory-mapped arrays, records and indexes, shared by all processes on a machine."""

import mmap
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import xxhash
from numpy.typing import ArrayLike


def load_memmap(path: Path) -> np.ndarray:
    """Return an ndarray view, because slicing an `np.memmap` is several times slower."""
    return np.asarray(np.load(path, mmap_mode="r"))


def hash_text(text: str) -> int:
    """Return a 64-bit hash. Among ten million strings, the probability of any collision is 3e-6."""
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))


class HashIndex:
    """A multimap from strings to integers, in insertion order."""

    def __init__(self, path_prefix: Path) -> None:
        self._keys = load_memmap(path_prefix.with_suffix(".keys.npy"))
        self._values = load_memmap(path_prefix.with_suffix(".values.npy"))

    @staticmethod
    def write(path_prefix: Path, keys: ArrayLike, values: ArrayLike) -> None:
        hashes = np.asarray(keys, dtype=np.uint64)
        order = np.argsort(hashes, kind="stable")
        np.save(path_prefix.with_suffix(".keys.npy"), hashes[order])
        np.save(path_prefix.with_suffix(".values.npy"), np.asarray(values, dtype=np.int32)[order])

    def __getitem__(self, text: str) -> np.ndarray:
        query_hash = np.uint64(hash_text(text))
        return self._values[
            self._keys.searchsorted(query_hash) : self._keys.searchsorted(query_hash, "right")
        ]

    def find_first_values(self, texts: list[str]) -> np.ndarray:
        """Return the first value of each of `texts` that is in the index."""
        query_hashes = np.array([hash_text(text) for text in texts], dtype=np.uint64)
        indices = self._keys.searchsorted(query_hashes)
        return self._values[indices[self._keys.take(indices, mode="clip") == query_hashes]]


def write_rows(path: Path, rows: Iterable[object]) -> None:
    """Write `rows` to `path` and `offsets.npy` beside it, so a directory holds at most one such file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    offsets = array("q", [0])
    encode = msgspec.msgpack.Encoder().encode
    with path.open("wb") as file:
        for row in rows:
            offsets.append(offsets[-1] + file.write(encode(row)))
    np.save(path.with_name("offsets.npy"), offsets)


class RowStore[Row]:
    """Random access to the records that `write_rows` wrote."""

    def __init__(self, path: Path, row_type: type[Row]) -> None:
        self._offsets = load_memmap(path.with_name("offsets.npy"))
        self._decode = msgspec.msgpack.Decoder(row_type).decode
        with path.open("rb") as file:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read(self, row: int) -> Row:
        return self._decode(self._bytes[self._offsets[row] : self._offsets[row + 1]])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[Row]:
        return map(self.read, range(len(self)))
