"""How every cache on disk stores its values, so that none is ever unpickled."""

from typing import Any

import diskcache


class BytesOnly(diskcache.Disk):
    """Keeps values in the database, and reads pickled or file-backed rows as misses (CVE-2025-69872)."""

    def store(self, value: bytes, read: bool, key: Any = None) -> tuple[int, int, None, bytes]:
        return 0, diskcache.core.MODE_RAW, None, value

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> bytes:
        if mode != diskcache.core.MODE_RAW or not isinstance(value, bytes):
            raise OSError("not a stored value")
        return value

    def get(self, key: Any, raw: bool) -> Any:
        if not raw:
            raise OSError("not a stored key")
        return key

    def remove(self, file_path: str) -> None:
        """No row owns a file, so a row that names one must not get it deleted."""
