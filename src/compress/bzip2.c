/* bzip2. */
#include "compress/compress.h"

#include <bzlib.h>

static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    self->level = 1;
    return tl_configure_level(self, options, "level", 1, 9, err);
}

static int64_t bound(int64_t size)
{
    return size + size / 100 + 600;
}

/* The library counts in 32 bits, so each step offers it at most a gigabyte. */
static void offer(bz_stream *stream, tl_bytes in, const tl_room *out)
{
    stream->avail_in = (unsigned)tl_min(in.data + in.size - stream->next_in, TL_GIB);
    stream->avail_out = (unsigned)tl_min(out->data + out->size - stream->next_out, TL_GIB);
}

static tl_code encode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    bz_stream stream = {.next_in = (char *)in.data, .next_out = out->data};
    if (BZ2_bzCompressInit(&stream, self->level, 0, 0) != BZ_OK) return tl_no_memory(err);
    int status;
    do {
        offer(&stream, in, out);
        bool last = stream.next_in + stream.avail_in == in.data + in.size;
        status = BZ2_bzCompress(&stream, last ? BZ_FINISH : BZ_RUN);
    } while (status == BZ_RUN_OK || status == BZ_FINISH_OK);
    out->size = stream.next_out - out->data;
    BZ2_bzCompressEnd(&stream);
    return status == BZ_STREAM_END ? TL_OK : tl_fail(err, TL_INTERNAL, "bzip2 failed (%d)", status);
}

/* Parallel compressors write several streams in a row. */
static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    bz_stream stream = {.next_in = (char *)in.data, .next_out = out->data};
    int status;
    do {
        status = BZ2_bzDecompressInit(&stream, 0, 0);
        for (bool moved = true; status == BZ_OK && moved;) {
            const char *from = stream.next_in, *to = stream.next_out;
            offer(&stream, in, out);
            status = BZ2_bzDecompress(&stream);
            moved = stream.next_in != from || stream.next_out != to;
        }
        BZ2_bzDecompressEnd(&stream);
    } while (status == BZ_STREAM_END && stream.next_in < in.data + in.size);
    if (status == BZ_MEM_ERROR) return tl_no_memory(err);
    if (status == BZ_OK && stream.avail_in) return tl_out_of_room("bzip2", out, err);
    if (status != BZ_STREAM_END)
        return tl_undecodable(err, "The bzip2 data is damaged or cut short");
    out->size = stream.next_out - out->data;
    return TL_OK;
}

const tl_compressor_ops tl_bzip2 = {.name = "bzip2",
                                    .configure = configure,
                                    .bound = bound,
                                    .encode = encode,
                                    .decode = decode,
                                    .self_checking = true,
                                    .best_ratio = 1 << 22};
