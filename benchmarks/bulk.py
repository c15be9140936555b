"""Time and peak memory of `bbadapt predict --out`, alone and on a Ray of this machine.

The encoder is pca and the provider is instant, so what is measured is the product's own work and Ray's.
Memory is the proportional set size of the command and of every process that it starts, so that shared
pages count once; outside Linux it is their resident size. It and CPU time are sampled twice a second.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import click
import psutil

from blackbox_adapt import fit

from . import common
from .scaling import PROVIDER, write_images

CLASSES, SHOTS = 10, 16
#: Free, it runs on Ray's workers. With a price, the one query layer of the command calls it.
PROVIDERS = {"Free and local": [], "Paid": ["-o", "price=0.001"]}
_SAMPLE_SECONDS = 0.5


def measure(*arguments: object) -> str:
    command = [sys.executable, "-m", "blackbox_adapt", "predict", *map(str, arguments)]
    started, peak = time.perf_counter(), 0
    cpu_seconds: dict[int, float] = {}
    with TemporaryFile() as messages, psutil.Popen(command, stderr=messages) as process:
        while process.is_running():
            memory = 0
            for each in _family(process):
                with suppress(psutil.Error):
                    cpu_seconds[each.pid] = sum(each.cpu_times()[:2])
                    memory += each.memory_full_info().pss if psutil.LINUX else each.memory_info().rss
            peak = max(peak, memory)
            with suppress(psutil.TimeoutExpired):
                if process.wait(_SAMPLE_SECONDS):
                    messages.seek(0)
                    raise click.ClickException(messages.read().decode(errors="replace"))
    seconds = time.perf_counter() - started
    return f"{seconds:.1f} s, {sum(cpu_seconds.values()):.0f} s of CPU, {peak / 1e6:,.0f} MB"


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def rows(folder: Path, counts: tuple[int, ...]) -> Iterator[list[str]]:
    write_images(folder / "train", CLASSES, CLASSES * SHOTS, 1)
    fit(PROVIDER, folder / "train", encoder="pca", out=folder / "adapter")
    for count in counts:
        write_images(folder / str(count), CLASSES, count, 2)
    for kind, price in PROVIDERS.items():
        files: dict[int, set[bytes]] = {count: set() for count in counts}
        for place, ray in {"Alone": [], "`--ray local`": ["--ray", "local"]}.items():
            cells = []
            for count in counts:
                with common.empty_cache() as scratch:
                    options = ["--provider", PROVIDER, *price, "--yes", "--send", "all", *ray]
                    out = scratch / "rows.csv"
                    cells.append(measure(folder / "adapter", folder / str(count), "--out", out, *options))
                    files[count].add(out.read_bytes())
            yield [kind, place, *cells]
        if any(len(versions) > 1 for versions in files.values()):
            raise click.ClickException("Ray's rows differ from those of the run alone.")


@click.command(help=__doc__)
@click.option("--images", "counts", type=int, multiple=True, default=(2000, 20_000), show_default=True)
def main(counts: tuple[int, ...]) -> None:
    with common.empty_cache() as folder:
        common.print_markdown(
            ["Provider", "", *(f"{count:,} images" for count in counts)], rows(folder, counts)
        )


if __name__ == "__main__":
    main()
