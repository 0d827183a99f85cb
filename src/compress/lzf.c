/* Decodes LZF: runs of literal bytes, and copies of earlier output. */
#include "compress/stages.h"

enum { HEADER = 4, LONG_COPY = 7, SHORTEST_COPY = 2, BEST_RATIO = 88 };

/* imagecodecs may put the decoded size first. */
static tl_code configure(tl_compressor *self, const tl_json *options, tl_error *err)
{
    self->leads = true;
    return tl_json_member_bool(options, "header", &self->leads, err);
}

static void copy_earlier(char *to, int64_t distance, int64_t length)
{
    if (distance >= length)
        memcpy(to, to - distance, (size_t)length);
    else
        for (int64_t i = 0; i < length; i++) to[i] = to[i - distance];
}

/* The top three bits of a token are 0 for literals, and otherwise start the length of a copy. */
static tl_code decode(const tl_compressor *self, tl_bytes in, tl_room *out, tl_error *err)
{
    const unsigned char *bytes = (const unsigned char *)in.data;
    int64_t at = self->leads ? HEADER : 0, made = 0;
    while (at < in.size) {
        const int kind = bytes[at] >> 5, low = bytes[at] & 31;
        const int64_t taken = kind ? 2 + (kind == LONG_COPY) : 2 + low;
        if (taken > in.size - at) return tl_stage_damaged("lzf", err);
        const int64_t length =
            kind ? SHORTEST_COPY + kind + (kind == LONG_COPY ? bytes[at + 1] : 0) : 1 + low;
        const int64_t distance = kind ? 1 + (low << 8 | bytes[at + taken - 1]) : 0;
        if (distance > made) return tl_stage_damaged("lzf", err);
        if (length > out->size - made) return tl_out_of_room("lzf", out, err);
        if (kind)
            copy_earlier(out->data + made, distance, length);
        else
            memcpy(out->data + made, bytes + at + 1, (size_t)length);
        made += length;
        at += taken;
    }
    if (self->leads && (in.size < HEADER || tl_load_le32(in.data) != made))
        return tl_stage_damaged("lzf", err);
    out->size = made;
    return TL_OK;
}

const tl_compressor_ops tl_lzf = {.name = "lzf",
                                  .configure = configure,
                                  .bound = tl_stage_usual_bound,
                                  .decode_for = decode,
                                  .best_ratio = BEST_RATIO,
                                  .decoder_option = "header"};
