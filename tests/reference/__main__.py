"""`python -m reference [FAULT...]`, from tests/."""

import argparse
import contextlib
import threading

from reference import API_FAULTS, FAULTS, VARIATIONS, serving
from reference.dialects import NATIVE
from sayback.errors import UsageError

parser = argparse.ArgumentParser("python -m reference", description="Serve the reference engine, and print its URL.")
parser.add_argument("changes", nargs="*", metavar="FAULT", help="a fault or a variation to plant")
parser.add_argument("--port", type=int, default=0, help="default: a free one")
parser.add_argument("--native", choices=NATIVE, default="llama-server", help="whose own API it speaks")
parser.add_argument("--list", action="store_true", help="list the faults and variations")
arguments = parser.parse_args()
if arguments.list:
    for name, change in (FAULTS | API_FAULTS | VARIATIONS).items():
        print(name, change.source or "(a correct variation)", *change.caught_by, sep="\t")
else:
    try:
        with (
            serving(*arguments.changes, port=arguments.port, native=arguments.native) as url,
            contextlib.suppress(KeyboardInterrupt),
        ):
            print(url, flush=True)
            threading.Event().wait()
    except (UsageError, OSError) as error:
        parser.error(str(error))
