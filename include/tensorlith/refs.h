/* Kerchunk references, through which zarr-python and fsspec read safetensors files as Zarr. */
#ifndef TENSORLITH_REFS_H
#define TENSORLITH_REFS_H

#include "tensorlith/context.h"
#include "tensorlith/future.h"

/* Describes the Zarr v3 group that the "virtual_zarr" store shows. Only headers are read. `source`
 * is the path, URL or store spec of a safetensors file, of the index of a sharded model, or of the
 * folder of either.
 *
 * Options:
 *   "url"      Where readers will find the folder that holds the files, if not where it is now.
 *              Needed for a source that only tensorlith can address, such as one in an archive.
 *
 * The report is the references themselves, in version 1 of Kerchunk's format:
 *   "version"  1
 *   "refs"     For each key of the group: the text of its metadata, or [url, offset, size].
 */
TL_API tl_future *tl_refs_async(const char *source, const char *options, tl_context *context);

#endif
