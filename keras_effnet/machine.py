"""Facts about the machine that this process runs on."""

import joblib

# Unlike `os.cpu_count`, this heeds a container's limits.
CORES: int = joblib.cpu_count()
