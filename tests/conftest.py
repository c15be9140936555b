import os

import pytest

# Cloud SDKs read these on import, and would otherwise probe metadata addresses.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_GCE_CHECK"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has a core. With more threads than cores, torch spends its time waiting.
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BBADAPT_CACHE_DIR", str(folder))
    return folder
