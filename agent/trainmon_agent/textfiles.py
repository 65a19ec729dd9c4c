"""Opens files as people save them: gzipped, with a BOM, in UTF-16 or a legacy code page."""

import gzip
import io
import json
import logging
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, cast

from trainmon_agent.errors import TrainmonError, UsageError
from trainmon_agent.memory import check_room_for_text

log = logging.getLogger(__name__)

STANDARD_INPUT = Path("-")
MAX_TEXT_BYTES = 256 * 2**20
LONGEST_LINE = 64 * 2**10  # of a file that is read line by line
# Colours and cursor moves, a window's title, and the character set that `tput sgr0` selects.
TERMINAL_CODE = r"\x1b(?:\[[0-9;:?]*[A-Za-z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z0-9])"
_FOREIGN_WORD = rb"[A-Za-z]{0,20}[\x80-\xff][\x80-\xffA-Za-z]{0,200}"
_CODE_PAGES = "gb18030", "cp1252"
_ASCII = bytes(range(128))
_PROMPT = (
    r"(?m)^(?:```\w*|(?:\([\w.-]+\) )?"
    r"(?:\[[\w.-]+@[^\]\n]+\][$#]|[\w.-]+@[\w.-]+:[^\s,;]*[$#]|PS [^>\n]+>|\$)(?: .*)?)$"
)


def read_text(path: Path, keep_returns: bool = False) -> str:
    """A whole file, with plain newlines and no terminal colour codes.

    `keep_returns` leaves the carriage returns with which a progress line redraws itself.
    """
    with _open_bytes(path) as stream:
        # In pieces, since one large read reserves all that it may need.
        pieces = list(islice(iter(partial(stream.read, 2**20), b""), MAX_TEXT_BYTES // 2**20 + 1))
    if sum(map(len, pieces)) > MAX_TEXT_BYTES:
        raise TrainmonError(f"{path}: larger than {MAX_TEXT_BYTES // 2**20} MiB; split it")
    check_room_for_text(path, pieces)
    encoding = unicode_encoding(data := b"".join(pieces))
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        code_page = _code_page(path, data, encoding)
        text = data.decode(code_page or encoding, "replace")
        if not code_page:
            log.warning("%s: %d damaged characters were replaced", path, text.count("\ufffd"))
    if "\r" in text:
        lone_return = "\r" if keep_returns and "\n" in text else "\n"
        text = re.sub(r"\r+\n?", lambda end: "\n" if "\n" in end[0] else lone_return, text)
    return re.sub(TERMINAL_CODE, "", text) if "\x1b" in text else text


def without_prompts(text: str) -> str:
    """Blanks what comes along from a terminal or a chat: shell prompts and Markdown fences."""
    return re.sub(_PROMPT, "", text)


def _warn(place: str, cause: str) -> None:
    log.warning("%s: %s", place, cause)


def read_lines(path: Path, skip: Callable[[str, str], None] = _warn) -> Generator[str, None, None]:
    """A file of any size, line by line. Undecodable bytes become lone surrogates.

    A line that is too long is blanked, and `skip` is given its place and the cause.
    """
    with _open_bytes(path) as stream:
        encoding = unicode_encoding(stream.peek(4))
        errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
        read = partial(io.TextIOWrapper(stream, encoding, errors).readline, LONGEST_LINE + 1)
        code_page = None
        for number, line in enumerate(iter(read, ""), 1):
            if len(line) > LONGEST_LINE and line[-1] != "\n":
                _pass_line(read, f"{path}:{number}")
                skip(f"{path}:{number}", f"the line is longer than {LONGEST_LINE // 2**10} KiB")
                line = "\n"
            if not line.isascii():
                if re.search(r"[\udc80-\udcff]", line):
                    data = line.encode(errors="surrogateescape")
                    code_page = code_page or _code_page(path, data, encoding)
                    line = data.decode(code_page or encoding, errors)
                line = line.removeprefix("\ufeff")  # files joined by cat have one in the middle
            yield re.sub(TERMINAL_CODE, "", line) if "\x1b" in line else line


def _pass_line(read: Callable[[], str], place: str) -> None:
    for _ in range(MAX_TEXT_BYTES // LONGEST_LINE):
        if read()[-1:] in ("", "\n"):
            return
    raise TrainmonError(f"{place}: the line does not end within {MAX_TEXT_BYTES // 2**20} MiB")


@contextmanager
def _open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    with ExitStack() as stack:
        try:
            raw: IO[bytes] = (
                sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            )
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from None
        stream = cast(io.BufferedReader, raw)
        try:
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = cast(io.BufferedReader, stack.enter_context(gzip.open(stream)))
            yield stream
        except (OSError, EOFError, zlib.error) as error:
            raise TrainmonError(f"{path}: cannot be read to its end: {error}") from None


def unicode_encoding(head: bytes) -> str:
    """The form of Unicode that the first four bytes show. A truncated log begins with zeros."""
    encoding = json.detect_encoding(head)
    return "utf-8-sig" if encoding == "utf-8" or head.startswith(bytes(3)) else encoding


def _code_page(path: Path, data: bytes, encoding: str) -> str | None:
    """The legacy code page of bytes that are not in `encoding`, or None if they are damaged."""
    import chardet

    lines = b"".join(islice((line for line in io.BytesIO(data) if not line.isascii()), 1000))
    found = [word[0] for word in islice(re.finditer(_FOREIGN_WORD, lines), 10_000)]
    text = b" ".join(found).decode(errors="replace")
    if encoding != "utf-8-sig" or sum(not c.isascii() for c in text) > 2 * text.count("\ufffd"):
        return None
    # Tables and logs repeat a few names in much ASCII, which misleads chardet. It sees each once.
    words = b" ".join({word.translate(None, _ASCII): word for word in found}.values())
    # It knows no rare or traditional Chinese characters, which are pairs of high bytes too.
    otherwise = "gb18030" if re.search(rb"[\x81-\xfe]{2}", words) else "cp1252"
    guess = chardet.detect(words, include_encodings=_CODE_PAGES, no_match_encoding=otherwise)
    if name := guess["encoding"]:
        log.warning("%s: not UTF-8, so read as %s; save as UTF-8 if names look wrong", path, name)
    return name
