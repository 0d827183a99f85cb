"""A Dask scheduler that stands in for a cluster."""

import pickle

import dask


def through_pickles(graph, keys, **options):
    """A scheduler that sends each task on its own, as a cluster does."""
    graph = graph if isinstance(graph, dict) else graph.__dask_graph__()
    return dask.get({key: pickle.loads(pickle.dumps(task)) for key, task in graph.items()}, keys)
