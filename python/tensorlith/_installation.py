"""Where an installed package keeps what C programs build against."""

import os


def get_include() -> str:
    """The folder to give a C compiler with `-I`, for `<tensorlith/tensorlith.h>`."""
    return os.path.join(os.path.dirname(__file__), "include")


def get_library_dir() -> str:
    """The folder of the library that this package uses, with `cmake/` and `pkgconfig/` in it."""
    return os.path.join(os.path.dirname(__file__), "lib")
