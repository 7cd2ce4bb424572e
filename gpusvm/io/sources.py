"""From a path to bytes, through zip archives and compression."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from gpusvm.io.contents import MAX_BYTES, check_limit

Source = Path | zipfile.Path

_DECOMPRESSORS: dict[bytes, Callable[[BufferedReader], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_CHUNK_BYTES = 2**26


def locate(path: Path, stack: ExitStack) -> Source:
    """The file or folder that `path` means, treating a zip on the way as a folder."""
    source: Source = path
    for archive in (path, *path.parents):
        if archive.suffix.lower() == ".zip" and archive.is_file():
            source = _zip_root(archive, stack).joinpath(*path.relative_to(archive).parts)
            if archive != path and not source.exists():
                raise FileNotFoundError(f"{archive} holds no {path.relative_to(archive)}")
            break
    while source.is_dir() and len(inside := entries(source)) == 1:
        source = inside[0]
    return source


def _zip_root(path: Path, stack: ExitStack) -> zipfile.Path:
    archive = stack.enter_context(zipfile.ZipFile(path))
    # With such names, walking a zipfile.Path never ends.
    if any(not name or "//" in name for name in archive.namelist()):
        raise zipfile.BadZipFile("a name inside it is empty or has '//'")
    return zipfile.Path(archive)


def entries(folder: Source) -> list[Source]:
    """A folder's contents by name, without what file managers leave behind."""
    litter = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
    inside: list[Source] = [
        item for item in folder.iterdir() if item.name and not item.name.startswith(litter)
    ]
    return sorted(inside, key=lambda item: item.name)


def size(source: Source) -> int:
    """Bytes as stored, or as the zip declares them."""
    if isinstance(source, Path):
        return source.stat().st_size
    return source.root.getinfo(source.at).file_size


def on_disk(source: Source) -> Path:
    """The file itself, or the zip that holds it."""
    return source if isinstance(source, Path) else Path(str(source.root.filename))


def open_stream(source: Source, stack: ExitStack) -> BufferedReader:
    """The file's bytes, decompressed."""
    check_limit(size(source), MAX_BYTES, "bytes")
    stream = cast(BufferedReader, stack.enter_context(source.open("rb")))
    for magic, decompress in _DECOMPRESSORS.items():
        if stream.peek(len(magic)).startswith(magic):
            return cast(BufferedReader, stack.enter_context(decompress(stream)))
    return stream


def read_all(stream: BufferedReader, stored_bytes: int = 0) -> bytes:
    """The rest of a stream, in chunks because a compressed one does not declare its size."""
    chunks: list[bytes] = []
    total = 0
    while chunk := stream.read(_CHUNK_BYTES if chunks else max(_CHUNK_BYTES, stored_bytes)):
        total += len(chunk)
        check_limit(total, MAX_BYTES, "bytes")
        chunks.append(chunk)
    return b"".join(chunks)
