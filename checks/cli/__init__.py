"""The `3dcs-check` command. Nothing heavy is imported until a subcommand runs."""

import io
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from checks.cli.auditing import audit, gate
from checks.cli.cache import cache
from checks.cli.helpers import card, explain, sample
from schemas.errors import CannotRun, InvalidData
from schemas.support.output import printable

INTERRUPTED = 130

app = typer.Typer(
    help="Check the 3DCS conformer dataset against its card.",
    epilog="Exit codes: 0 no check failed; 1 the data is at fault; 2 the job could not be done.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (audit, gate, cache, card, explain, sample):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"3dcs-check {version('3dcs-check')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Check the 3DCS conformer dataset against its card."""


def _stop(message: str, code: int) -> NoReturn:
    print("\n".join(map(printable, f"3dcs-check: {message}".split("\n"))), file=sys.stderr)
    sys.exit(code)


def main() -> None:
    # The work is spread over processes; thread pools inside each would only compete.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has an Å.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="3dcs-check")
    except InvalidData as error:
        _stop(str(error), 1)
    except CannotRun as error:
        _stop(str(error), 2)
    except OSError as error:
        _stop(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}", 2)
    except SystemExit as stopped:
        if stopped.code == INTERRUPTED:
            _stop("interrupted", INTERRUPTED)
        raise
    except Exception as error:
        # Python's own exit code for a crash is 1, which here would blame the data.
        if os.environ.get("THREEDCS_TRACEBACK"):
            raise
        _stop(f"crashed: {error!r}; set THREEDCS_TRACEBACK=1 to see where", 2)
