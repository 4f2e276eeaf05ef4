"""usage: interrupts.py RECIPE. What ends the Python recipe's callback must reach its caller."""
import runpy
import signal
import sys
from ctypes import byref, c_void_p

recipe = runpy.run_path(sys.argv[1])
get, cache = recipe["get"], c_void_p()
assert recipe["lib"].xfetch_open_url(b"memory://", None, byref(cache), None) == 0
signal.signal(signal.SIGINT, signal.default_int_handler)

for expected, compute in [(KeyboardInterrupt, lambda: signal.raise_signal(signal.SIGINT)),
                          (SystemExit, sys.exit), (ZeroDivisionError, lambda: 1 / 0)]:
    key = expected.__name__.encode()
    try:
        get(cache, key, compute)
        raise AssertionError(f"{key} was swallowed")
    except expected:
        pass
    if not issubclass(expected, Exception):
        assert get(cache, key, lambda: b"free") == b"free"
        assert get(cache, key, None) == b"free"
