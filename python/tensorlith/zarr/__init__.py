"""tensorlith under zarr-python: its engine as a codec pipeline, and its stores as a store."""

from zarr.registry import register_pipeline

from ._pipeline import Pipeline
from ._store import Store

__all__ = ["Pipeline", "Store"]

# zarr-python's configuration names a pipeline by its module and class.
Pipeline.__module__ = Store.__module__ = __name__
register_pipeline(Pipeline)
