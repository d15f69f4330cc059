"""The entry point, which reports each expected error as one line on standard error."""

import logging
import signal
import sys
import threading

from pointmix_proto.errors import MixError, require_extra

_SIGNAL_RETRY_SECONDS = 0.01


def _retry_discarded_signal(unraisable: "sys.UnraisableHookArgs") -> None:
    """Raise SIGINT or SIGTERM again if its handler ran in a finalizer, which discards exceptions.

    h5py runs finalizers for every write.
    """
    signal_numbers = {KeyboardInterrupt: signal.SIGINT, SystemExit: signal.SIGTERM}
    if signal_number := signal_numbers.get(unraisable.exc_type):
        threading.Timer(_SIGNAL_RETRY_SECONDS, signal.raise_signal, [signal_number]).start()
    else:
        sys.__unraisablehook__(unraisable)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pointmix").setLevel(logging.INFO)
    # Unwind the stack on SIGTERM, as on Ctrl-C, to stop a child server and remove temporary files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    sys.unraisablehook = _retry_discarded_signal
    try:
        with require_extra("cpu,server", "The pointmix command"):
            from .commands.group import pointmix

            pointmix(auto_envvar_prefix="POINTMIX")
    except (MixError, OSError) as error:
        sys.exit(f"error: {error}")
