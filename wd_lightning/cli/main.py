"""The entry point: messages and exit statuses."""

import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from functools import cache

from wd_lightning.cli import commands
from wd_lightning.cli.parser import parse
from wd_lightning.errors import Interrupted, UserError
from wd_lightning.process import collect_for_the_last_time, rare_collections


def run(argv: Sequence[str]) -> int:
    """Run the command in `argv`, and return its exit status: 2 for a user's mistake, and 128 + n after signal n."""
    try:
        args, settings = parse(list(argv))
        return commands.COMMANDS[args.command](args, settings) or 0
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except PermissionError as error:
        print(f"error: {error.filename}: {error.strerror}", file=sys.stderr)
        return 2
    except Interrupted as stop:
        print(stop.message, file=sys.stderr)
        return 128 + stop.signal
    except BrokenPipeError:  # as after `| head`; Python would try to flush again on the way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Saved work is kept: `compare`, `tune` and `trace` go on if run again.", file=sys.stderr)
        return 128 + signal.SIGINT


@cache
def _warn_once(message: str) -> None:
    from tqdm import tqdm

    plain = re.sub(r"\x1b\[\d+m(WARN: )?", "", message)  # Gymnasium colours its own, even in a file
    tqdm.write(f"warning: {plain}", sys.stderr)


def main() -> None:
    """Run the process's command line, showing each warning once, and exit with the command's status."""
    sys.path.append("")  # the console script finds the user's modules just as `python -m` does
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # not every console has ρ
    warnings.showwarning = lambda message, *_, **__: _warn_once(str(message))
    with rare_collections():
        status = run(sys.argv[1:])
        collect_for_the_last_time()
    sys.exit(status)
