"""Text helpers."""

from pathlib import Path

from pipeline.common.errors import InputError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}, byte {error.start}: not UTF-8; save the file as UTF-8") from error


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
