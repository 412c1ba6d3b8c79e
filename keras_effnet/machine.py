"""Facts about the machine that this process runs on."""

import sys

import joblib

# Unlike `os.cpu_count`, this heeds a container's limits.
CORES: int = joblib.cpu_count()


def peak_memory_mb() -> int | None:
    """Of this process so far, where the system tells."""
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // (2**20 if sys.platform == "darwin" else 2**10)
