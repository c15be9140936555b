"""Several tables as one data set: its splits, the shards of a split, or the same labels twice."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ..errors import DataError
from .folders import walk
from .listing import Item, Listing, counted, some
from .splits import TRAIN, Splits, find_roles, role_within

_SHARD_NUMBER = re.compile(r"[\W_]*\d+(-of-\d+.*)?$")


def combine(folder: Path, tables: Mapping[Path, Splits]) -> Splits:
    """The data of the tables that label `folder`."""
    by_role: dict[str, dict[Path, Splits]] = {}
    for path, splits in tables.items():
        by_role.setdefault(role_within(_stem(path))[0] or path.name, {})[path] = splits
    if TRAIN in by_role and len(by_role) > 1:
        parts = {role: partial(_list_split, folder, group) for role, group in by_role.items()}
        return Splits(str(folder), dict(parts), find_roles(parts) or {TRAIN: TRAIN})
    splits = split_by_folder(folder, _as_one(folder, tables))
    splits.notes += [f"Took the labels from {some(map(str, tables))}"]
    splits.notes += note_unlisted(walk(folder, []), splits.together())
    return splits


def note_unlisted(images: Iterable[Item], listing: Listing) -> list[str]:
    listed = {item.name for item in listing.items + listing.unlabelled}
    names = [item.name for item in images if str(Path(item.name)) not in listed]
    return (
        [f"Left out {counted(len(names), 'image')} that no table labels: {some(names, 3)}"] if names else []
    )


def _stem(path: Path) -> str:
    return _SHARD_NUMBER.sub("", path.stem)


def _list_split(folder: Path, tables: Mapping[Path, Splits]) -> Listing:
    return _as_one(folder, tables).together()


def _as_one(folder: Path, tables: Mapping[Path, Splits]) -> Splits:
    each = list(tables.values())
    if len(each) == 1:
        return each[0]
    if len(set(map(_stem, tables))) == 1 and all(path.suffix == ".parquet" for path in tables):
        parts = {name: partial(_list_shards, each, name) for shard in each for name in shard.parts}
        return Splits(str(folder), dict(parts), {k: v for shard in each for k, v in shard.roles.items()})
    if len({frozenset((item.name, item.label) for item in table.together().items) for table in each}) > 1:
        raise DataError(f"{some(map(str, tables))} could each hold the labels; give one of them")
    return max(each, key=lambda table: len(table.roles))


def _list_shards(shards: Sequence[Splits], name: str) -> Listing:
    listing = Listing()
    for shard in shards:
        if name in shard.parts:
            listing.add(shard.parts[name]())
    return listing


def split_by_folder(folder: Path, table: Splits) -> Splits:
    """One table for the images of both train/ and test/."""
    if table.roles:
        return table
    listing = table.together()
    parts: dict[str, Listing] = {}
    for item in listing.items + listing.unlabelled:
        path = Path(item.name)
        top = path.relative_to(folder).parts[0] if folder in path.parents[1:] else "images beside the table"
        part = parts.setdefault(top, Listing(notes=listing.notes, problems=listing.problems))
        (part.items if item.label else part.unlabelled).append(item)
    if len(parts) < 2 or not (roles := find_roles(parts)):
        return table
    return Splits(str(folder), {name: partial(parts.__getitem__, name) for name in parts}, roles)
