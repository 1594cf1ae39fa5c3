"""The files in which Chroma keeps a collection's vectors: a folder named after its vector segment."""

import struct
from pathlib import Path
from typing import Final

_HEADER: Final = struct.Struct("<i16xQQ")  # version, vectors in use, bytes for each
_LINKS_SIZE: Final = struct.Struct("<I")


def is_torn(folder: Path) -> bool:
    """Whether a flush was cut short. Chroma would read past the files' ends, and may crash the process."""
    count, sizes = _in_use(folder)
    if not count:
        return False
    try:
        links, end = (folder / "link_lists.bin").read_bytes(), 0
        for _ in range(count):
            end += _LINKS_SIZE.size + _LINKS_SIZE.unpack_from(links, end)[0]
        return end > len(links) or any(file.stat().st_size < size for file, size in sizes.items())
    except (struct.error, FileNotFoundError):
        return True


def wipe_spare_room(folder: Path) -> None:
    """Chroma pads a new index with uninitialised RAM, which can hold any text that the process has seen."""
    for path, used in _in_use(folder)[1].items():
        with path.open("r+b") as file:
            file.seek(used)
            if any(spare := file.read()):
                file.seek(used)
                file.write(bytes(len(spare)))


def _in_use(folder: Path) -> tuple[int, dict[Path, int]]:
    """The vectors that the header counts, and the bytes that they take in each file. Nothing if unknown."""
    try:
        version, count, size = _HEADER.unpack_from((folder / "header.bin").read_bytes())
    except (struct.error, FileNotFoundError):
        return 0, {}
    sizes = {folder / "data_level0.bin": count * size, folder / "length.bin": count * 4}
    return (count, sizes) if version == 1 else (0, {})
