"""gpusvm compile"""

import time
from argparse import ArgumentParser, Namespace

lazy from gpusvm.backends.compiler import Notice, cache_folder
lazy from gpusvm.cli.rehearsal import rehearse

USAGE = ""
DESCRIPTION = """\
Compile every loop now, so that no later fit or prediction waits.

The code is for this processor, and is kept in NUMBA_CACHE_DIR if that is set. With a working GPU,
its commonest kernels are compiled too."""


def add_options(parser: ArgumentParser) -> None:
    """There are none."""


def run(options: Namespace) -> None:
    started, Notice.is_due = time.perf_counter(), False
    folder = cache_folder()
    for done in rehearse():
        print(f"{done}: {time.perf_counter() - started:.0f} s", flush=True)
    print(f"Compiled for this processor, into folders such as {folder}")
