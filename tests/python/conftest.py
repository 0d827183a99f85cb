"""Settings and fixtures that all Python tests share."""

import os

import pytest
from hypothesis import HealthCheck, settings
from identities import file_in, gcs_caller, s3_caller, serve_tls  # noqa: F401
from services import (  # noqa: F401
    azurite,
    gcs,
    minio,
    moto,
    nginx,
    proxy,
    serve,
    service,
    stay_on_this_machine,
)

stay_on_this_machine()

# TENSORLITH_EXAMPLES=5000 makes every property test longer.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    report_multiple_bugs=False,
    deadline=None,
    max_examples=int(os.environ.get("TENSORLITH_EXAMPLES", "250")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path):
    """Where an array may be created."""
    return tmp_path / "a.zarr"
