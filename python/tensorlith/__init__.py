"""Reads and writes n-dimensional arrays far larger than memory."""

from . import _native, history, ocdbt
from ._array import TensorStore
from ._attributes import Attributes
from ._checkpoint import Loaded, finalize, load, save, save_async
from ._checkpoint._manager import CheckpointManager
from ._context import Batch, Context
from ._credentials import Credentials, set_credentials_callback
from ._dim import Dim, inf
from ._domain import IndexDomain
from ._dtype import DTypeLike, _numpy_names, dtype
from ._errors import NotFoundError
from ._expression import (
    DimExpression,
    DimSelection,
    DimSelectionLike,
    NumpyIndexingSpec,
    NumpyIndexTerm,
    d,
)
from ._future import Future, FutureLike, Promise, WriteFutures
from ._gather import read_many
from ._group import Group, open_group
from ._image_writer import ImageWriter
from ._indexable import Indexable
from ._installation import get_include, get_library_dir
from ._jobs import (
    ConversionWarning,
    copy,
    diff,
    doctor,
    pyramid,
    recover,
    refs,
    show,
    stats,
    verify,
)
from ._kvstore import KvStore
from ._layout import ChunkLayout
from ._loader import Loader
from ._log import flush_log
from ._numpy_view import NumpyView
from ._open import create, open
from ._process import (
    experimental_collect_matching_metrics,
    experimental_collect_prometheus_format_metrics,
    experimental_push_metrics_to_prometheus,
    experimental_update_verbose_logging,
    get_limits,
    install_as_tensorstore,
    parse_tensorstore_flags,
    set_limits,
)
from ._schema import CodecSpec, Schema
from ._serve import Server, serve
from ._spec import OpenMode, RecheckCacheOption, Spec
from ._transaction import Transaction
from ._transform import IndexTransform, OutputIndexMap, OutputIndexMaps, OutputIndexMethod
from ._tree import Piece
from ._unit import Unit
from ._viewer import Viewer, view
from ._views import DownsampleMethod, array, cast, concat, downsample, overlay, stack
from ._virtual import VirtualChunkedReadParameters, VirtualChunkedWriteParameters, virtual_chunked

__version__ = _native.VERSION
newaxis = None
_numpy_names.register()

bfloat16 = dtype("bfloat16")
bool = dtype("bool")
byte = dtype("byte")
char = dtype("char")
complex64 = dtype("complex64")
complex128 = dtype("complex128")
float4_e2m1fn = dtype("float4_e2m1fn")
float6_e2m3fn = dtype("float6_e2m3fn")
float6_e3m2fn = dtype("float6_e3m2fn")
float8_e3m4 = dtype("float8_e3m4")
float8_e4m3 = dtype("float8_e4m3")
float8_e4m3b11fnuz = dtype("float8_e4m3b11fnuz")
float8_e4m3fn = dtype("float8_e4m3fn")
float8_e4m3fnuz = dtype("float8_e4m3fnuz")
float8_e5m2 = dtype("float8_e5m2")
float8_e5m2fnuz = dtype("float8_e5m2fnuz")
float8_e8m0fnu = dtype("float8_e8m0fnu")
float16 = dtype("float16")
float32 = dtype("float32")
float64 = dtype("float64")
int2 = dtype("int2")
int4 = dtype("int4")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
json = dtype("json")
string = dtype("string")
uint2 = dtype("uint2")
uint4 = dtype("uint4")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = dtype("uint32")
uint64 = dtype("uint64")
ustring = dtype("ustring")

__all__ = [
    "Attributes",
    "Batch",
    "CheckpointManager",
    "ChunkLayout",
    "CodecSpec",
    "Context",
    "ConversionWarning",
    "Credentials",
    "DTypeLike",
    "Dim",
    "DimExpression",
    "DimSelection",
    "DimSelectionLike",
    "DownsampleMethod",
    "Future",
    "FutureLike",
    "Group",
    "ImageWriter",
    "IndexDomain",
    "IndexTransform",
    "Indexable",
    "KvStore",
    "Loaded",
    "Loader",
    "NotFoundError",
    "NumpyIndexTerm",
    "NumpyIndexingSpec",
    "NumpyView",
    "OpenMode",
    "OutputIndexMap",
    "OutputIndexMaps",
    "OutputIndexMethod",
    "Piece",
    "Promise",
    "RecheckCacheOption",
    "Schema",
    "Server",
    "Spec",
    "TensorStore",
    "Transaction",
    "Unit",
    "Viewer",
    "VirtualChunkedReadParameters",
    "VirtualChunkedWriteParameters",
    "WriteFutures",
    "array",
    "bfloat16",
    "bool",
    "byte",
    "cast",
    "char",
    "complex64",
    "complex128",
    "concat",
    "copy",
    "create",
    "d",
    "diff",
    "doctor",
    "downsample",
    "dtype",
    "experimental_collect_matching_metrics",
    "experimental_collect_prometheus_format_metrics",
    "experimental_push_metrics_to_prometheus",
    "experimental_update_verbose_logging",
    "finalize",
    "float4_e2m1fn",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "flush_log",
    "get_include",
    "get_library_dir",
    "get_limits",
    "history",
    "inf",
    "install_as_tensorstore",
    "int2",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "json",
    "load",
    "newaxis",
    "ocdbt",
    "open",
    "open_group",
    "overlay",
    "parse_tensorstore_flags",
    "pyramid",
    "read_many",
    "recover",
    "refs",
    "save",
    "save_async",
    "serve",
    "set_credentials_callback",
    "set_limits",
    "show",
    "stack",
    "stats",
    "string",
    "uint2",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "ustring",
    "verify",
    "view",
    "virtual_chunked",
]
