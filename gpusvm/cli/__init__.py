"""The command line. A command loads what is heavy only when it runs, so that help is prompt."""

import atexit
import gc
import os
import sys
import warnings
from argparse import RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any

from gpusvm import __version__
from gpusvm.cli import compile, demo, info, predict, scale, train, tune
from gpusvm.libsvm.options import Parser, UsageError, split_weights

_COMMANDS = {
    "demo": demo, "info": info, "train": train, "predict": predict, "scale": scale, "tune": tune,
    "compile": compile,
}  # fmt: skip


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Searching the imported modules for garbage, as they load and at exit, outlasts small jobs.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    words = list(arguments)
    if not words or words[-1] == "-h":  # with a value, -h is svm-train's flag for shrinking
        words[-1:] = ["--help"]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run(words)
            sys.stdout.flush()
    except UsageError as error:
        command = f"{words[0]} " if words[0] in _COMMANDS else ""
        _tell("error", f"{error} (see gpusvm {command}--help)")
        return 2
    except BrokenPipeError:  # as with `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        _tell("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return 1
    except (ValueError, ImportError) as error:
        _tell("error", error)
        return 1
    except MemoryError as error:
        _tell("error", f"out of memory. {error}")
        return 1
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        return 130
    return 0


def _run(words: list[str]) -> None:
    if words[0] not in _COMMANDS:
        _overview().parse_args(words[:1])  # prints and exits, or raises
    command = _COMMANDS[words[0]]
    parser = Parser(
        prog=f"gpusvm {words[0]}",
        usage=f"%(prog)s {command.USAGE}",
        description=command.DESCRIPTION,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--help", action="help", help="show this")
    command.add_options(parser)
    # A subparser would refuse options between DATA and an optional MODEL.
    command.run(parser.parse_intermixed_args(split_weights(words[1:])))


def _overview() -> Parser:
    parser = Parser(prog="gpusvm", description="Kernel support vector machines on a CPU or GPU.")
    parser.add_argument("--help", action="help", help="show this, or after a command, its options")
    parser.add_argument("--version", action="version", version=f"gpusvm {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        commands.add_parser(name, help=command.DESCRIPTION.partition("\n")[0])
    return parser


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    _tell("warning", message)


def _tell(kind: str, message: object) -> None:
    print(f"gpusvm: {kind}:", *str(message).split(), file=sys.stderr)
