/* Kerchunk references, through which the arrays in files are read as Zarr. */
#ifndef TENSORLITH_REFS_H
#define TENSORLITH_REFS_H

#include "tensorlith/context.h"
#include "tensorlith/future.h"

/* `source` is the path, URL or spec of an HDF5, netCDF or TIFF file, of a group or an array in one,
 * or of joined files. Those show as Zarr v2. Coordinates, and what no range of a file can give, are
 * embedded, up to 16 MiB for each array; beyond that the error is TL_UNIMPLEMENTED and says why.
 * A safetensors model shows as the Zarr v3 group of the "virtual_zarr" store.
 *
 * Options:
 *   "url"      Where readers will find the folder that holds the files, if not where it is now.
 *              Needed for a source that only tensorlith can address, such as one in an archive.
 *
 * The report is the references themselves, in version 1 of Kerchunk's format:
 *   "version"  1
 *   "refs"     For each key: its text, "base64:" and its bytes, or [url, offset, size].
 *   "files"    Optional. For each url, what tells tensorlith that the file has changed since.
 */
TL_API tl_future *tl_refs_async(const char *source, const char *options, tl_context *context);

#endif
