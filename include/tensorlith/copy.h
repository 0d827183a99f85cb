/* Copying and converting arrays and groups. See docs/reference/copy.md. */
#ifndef TENSORLITH_COPY_H
#define TENSORLITH_COPY_H

#include "tensorlith/array.h"

/* Copies the array or the whole group at `source` to `target`; each is a path, a URL or a JSON
 * spec. What neither the target nor the options say follows the source: format, chunks, codecs,
 * fill value, labels, units and attributes. A path that ends in .zarr, .n5, .precomputed, .npy,
 * .safetensors, .zip, .ozx or .icechunk says what to make. `options` and `context` may be NULL.
 *
 * The copy is staged and then published, so an interrupted one is no array. The same call again
 * resumes it, or is TL_FAILED_PRECONDITION if the source or the options have changed. A target that
 * exists or that a live job is writing is TL_ALREADY_EXISTS, one that overlaps the source
 * TL_INVALID_ARGUMENT, and a value that the new type cannot hold TL_OUT_OF_RANGE. A copy that
 * another job displaces, or whose source changes while it runs, is TL_ABORTED. Progress counts
 * uncompressed bytes, once for each pass.
 *
 * `options` is a JSON object. A null member is an absent one, and text is as on a command line.
 *   "format"     "zarr3", "zarr2", "n5", "precomputed", "npy" or "safetensors".
 *   "chunks"     "64,64,64" or [64, 64, 64]; "64" for every dimension; "time=-1,y=32" or
 *                {"time": -1, "y": 32} by label, where the rest keep theirs. -1 is a whole extent.
 *   "shards"     The same, in elements and a multiple of the chunks; or "none".
 *   "codec"      "zstd", "gzip", "blosc", "lz4", "bzip2", "xz" or "none", perhaps with a level as
 *                in "zstd:5" or "blosc:zstd:5"; for precomputed also "compressed_segmentation",
 *                "jpeg:90" or "png". "keep" is the source's. An object is a codec spec. Without
 *                this option, new Zarr v3 has "blosc:zstd:1" and crc32c.
 *   "dtype"      "uint8" and so on. Of a checkpoint it converts only the floats, which may round.
 *   "select"     "z=100:200,c=0" by label, or "100:200,:,0" by position, as in NumPy.
 *   "memory"     "512M", "2G" or a number of bytes: the budget for buffers.
 *   "temporary"  The folder for rechunking that does not fit in it. By default, the target's.
 *   "overwrite"  true: replace an array, a group or an unfinished copy, and nothing else.
 *   "lossy"      true: round and clamp values that "dtype" cannot hold, and allow a lossy codec.
 *   "max_shard_size"  Splits a safetensors target, as it does in tl_save_async.
 *   "message"    Names the version that the copy makes in an Icechunk repository.
 *   "virtual"    true, for such a target: store references to the chunks of the source's HDF5 or
 *                netCDF files. It rules out the options from "chunks" to "select", and "step".
 *   "safe"       true: open the source with TL_SAFE.
 *   "step"       To spread one copy over processes, which all give the same other options: "begin"
 *                makes the unfinished target and reports its "parts"; "part" copies the one in the
 *                option "part", and may be repeated or run beside any other; "finish" copies any
 *                that are left and publishes the target. A target that is one file has no parts.
 *   "hold"       true, for "begin": the claim on the target stays live until this process ends, or
 *                runs "finish" or the step "release" with the option "claim".
 *   "claim"      For the later steps: what "begin" reported. They are then TL_ABORTED if another
 *                job has taken the target, or if a "finish" has been tried before.
 *
 * The future's value is the text of a JSON report:
 *   "source", "target"  URLs, or null where there is none.
 *   "format"    Of the target, as in the option.
 *   "finished"  Whether the target has been published.
 *   "resumed"   Whether an unfinished copy was taken up.
 *   "bytes"     Uncompressed, of all arrays. Four more say what became of them in this call:
 *               "bytes_converted", "bytes_moved" (as they were stored), "bytes_absent" (never
 *               stored) and "bytes_resumed" (done earlier). A virtual copy also has
 *               "bytes_referenced".
 *   "arrays"    For each: "name" ("" unless in a group), "dtype", "shape", "chunks", "shards" (or
 *               null) and "spec", which opens it, after "begin" even while it is unfinished. In a
 *               store with versions an unfinished one cannot be opened, and has null.
 *   "parts"     After "begin", those still to do. Each is an object with "array" (a name),
 *               "index", and the "origin" and "shape" of a box of whole chunks.
 *   "claim"     After "begin": text, or null for a target that is one file.
 *   "warnings"  Sentences, each naming metadata or values that the copy lacks. */
TL_API tl_future *tl_copy_async(const char *source, const char *target, const char *options,
                                tl_context *context);

/* The values that this build takes for the option "format". NULL after the last. */
TL_API const char *tl_copy_format(size_t index);

#endif
