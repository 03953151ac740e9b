"""Turns bytes into text, and reads a text file as people's editors really save it."""

import codecs
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# These are valid UTF-8 too, but point to binary data, UTF-16 or ISO-2022.
_CONTROL = bytes([*range(0x09), *range(0x0E, 0x20)])


def detect_encoding(data: bytes, among: Sequence[str] | None = None) -> str | None:
    """The name of the Python codec for `data`, or None if it is binary or in none of the encodings `among`."""
    # Nearly every file is plain UTF-8, and loading chardet takes 30 MB and a tenth of a second.
    if not data.startswith(codecs.BOM_UTF8) and data.translate(None, delete=_CONTROL) == data:
        with suppress(UnicodeDecodeError):
            data.decode()
            return "utf-8"
    import chardet

    return chardet.detect(
        data,
        max_bytes=len(data) or 1,
        compat_names=False,
        prefer_superset=False,
        include_encodings=among,
        # These two are spelled in plain ASCII, so source code such as `~{ab~}` passes for them.
        exclude_encodings=("hz", "utf-7"),
        no_match_encoding=None,
    )["encoding"]


def read_text(path: Path, limit: int, among: Sequence[str] | None = UNICODE) -> str:
    """The file's text, with `\\n` line ends and no byte-order mark. Raises ValueError with the cause.

    Only Unicode is accepted by default: a wrong guess at a legacy code page would change a rule's pattern unseen.
    """
    data = _read_bytes(path, limit)
    encoding = detect_encoding(data, among) or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line} is not valid {encoding.upper()} text; save the file as UTF-8") from None
    # Some tools end a file with Ctrl-Z, or pad it with NULs.
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text:
        raise ValueError("it holds NUL characters, so it is not a text file; save it as UTF-8")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
        try:
            details = os.fstat(descriptor)
            if not stat.S_ISREG(details.st_mode):
                raise ValueError("it is not a regular file")
            if details.st_size > limit:
                raise ValueError(f"it is larger than the limit of {limit:,} bytes")
            with open(descriptor, "rb", closefd=False) as file:
                return file.read(details.st_size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror or error}") from error
