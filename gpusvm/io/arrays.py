"""Binary arrays: IDX, as MNIST comes, and NumPy's .npz."""

import math
import re
import struct
import tokenize
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from io import BufferedReader
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpusvm.io.contents import MAX_BYTES, MAX_VALUES, DataError, Dataset, Options, check_limit
from gpusvm.io.labels import numeric_labels
from gpusvm.io.sources import Source, entries, on_disk, open_stream, read_all

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES


def read_idx(source: Source, stream: BufferedReader, options: Options) -> Dataset:
    options.refuse_label("an IDX file")
    images = _idx_array(stream)
    if images.ndim < 2:
        raise DataError("this IDX file holds labels; give the file of images beside it")
    wanted = _label_file_name(source.name)
    for sibling in entries(cast(Source, source.parent)):
        if sibling.name != source.name and _without_compression(sibling.name) == wanted:
            with ExitStack() as stack:
                try:
                    labels = _idx_array(open_stream(sibling, stack))
                except DataError as error:
                    raise DataError(f"label file {sibling.name}: {error}") from None
            return replace(_dataset(images, labels), files=(on_disk(sibling),))
    if options.trained_on is None:
        example = "train-labels-idx1-ubyte for train-images-idx3-ubyte"
        expected = example if wanted == _without_compression(source.name) else wanted
        raise DataError(f"there is no label file beside it; expected {expected}")
    return _dataset(images, None)


def _without_compression(name: str) -> str:
    return re.sub(r"\.(gz|bz2|xz)$", "", name)


def _label_file_name(name: str) -> str:
    name = re.sub(r"idx\d", "idx1", _without_compression(name).replace("images", "labels"))
    return re.sub(r"^[Xx](?=[_-])", "y", name)


def _idx_array(stream: BufferedReader) -> NDArray[Any]:
    magic = stream.read(4)
    if not is_idx(magic) or len(sizes := stream.read(4 * magic[3])) < 4 * magic[3]:
        raise DataError("the IDX header is damaged")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    dtype = np.dtype(_IDX_TYPES[magic[2]])
    declared = _declared_bytes(shape, dtype)
    data = read_all(stream)
    if len(data) != declared:
        raise DataError(f"the header declares {declared:,} bytes, but {len(data):,} follow")
    return np.frombuffer(data, dtype).reshape(shape)


def _declared_bytes(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    if not 0 < len(shape) <= 8 or min(shape) < 1:
        raise DataError(f"an array of shape {shape[:9]} is not rows of data")
    check_limit(math.prod(shape), MAX_VALUES, "declared values")
    return math.prod(shape) * dtype.itemsize


def read_npz(stream: BufferedReader, options: Options) -> Dataset:
    if not isinstance(options.label, str):
        options.refuse_label("an .npz file, whose arrays go by name")
    with zipfile.ZipFile(stream) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        if not names:
            raise DataError("this is an archive with no arrays")
        X_name = "x" if "x" in names and "X" not in names else "X"
        y_name = options.label or "y"
        unlabelled = options.trained_on and options.label is None and y_name not in names
        if X_name not in names or not (y_name in names or unlabelled):
            raise DataError(f"expected arrays named 'X' and {y_name!r}, found {names[:8]}")
        X = _npy_array(archive, f"{X_name}.npy")
        return _dataset(X, None if unlabelled else _npy_array(archive, f"{y_name}.npy"))


def _npy_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """As numpy.load, which however allocates whatever size the header declares."""
    npy = np.lib.format
    stored = archive.getinfo(name).file_size
    check_limit(stored, MAX_BYTES, "bytes")
    with archive.open(name) as member:
        try:
            is_first = npy.read_magic(member) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read_header(member)
        except (ValueError, SyntaxError, tokenize.TokenError) as error:
            raise DataError(f"{name} is damaged ({error})") from None
        if dtype.kind not in "biufUS":
            raise DataError(f"{name} has dtype {dtype}; save numbers, or labels with astype(str)")
        if member.tell() + _declared_bytes(shape, dtype) != stored:
            raise DataError(f"{name} declares shape {shape}, but has {stored:,} bytes")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _dataset(X: NDArray[Any], y: NDArray[Any] | None) -> Dataset:
    """Images become rows."""
    if X.ndim < 2 or X.dtype.kind in "US":
        raise DataError(f"X must be rows of numbers, not {X.dtype} of shape {X.shape}")
    if y is not None:
        if y.shape not in ((len(X),), (len(X), 1)):
            raise DataError(f"there are {len(X):,} rows, but the labels have shape {y.shape}")
        y = np.strings.decode(y) if y.dtype.kind == "S" else y
        y = y.ravel() if y.dtype.kind == "U" else numeric_labels(_finite(y, "y").ravel())
    return Dataset(np.require(_finite(X.reshape(len(X), -1), "X"), np.float64, ["C", "W"]), y)


def _finite(array: NDArray[Any], name: str) -> NDArray[Any]:
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        place = [int(index) for index in np.unravel_index(finite.argmin(), array.shape)]
        raise DataError(f"{name}{place} is {array[*place]}, which is not a finite number")
    return array
