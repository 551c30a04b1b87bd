import os
import signal

# A shell's background job ignores Ctrl-C and hands that on, which would defeat the tests that send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests run side by side, so their numerical libraries take one thread each.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
