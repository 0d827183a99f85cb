/* Decodes Brotli. */
#include <brotli/decode.h>

#include "compress/compress.h"

static tl_code decode(tl_bytes in, tl_room *out, tl_error *err)
{
    BrotliDecoderState *state = BrotliDecoderCreateInstance(NULL, NULL, NULL);
    if (!state) return tl_no_memory(err);
    size_t unread = (size_t)in.size, room = (size_t)out->size;
    const BrotliDecoderResult result =
        BrotliDecoderDecompressStream(state, &unread, &(const uint8_t *){(const uint8_t *)in.data},
                                      &room, &(uint8_t *){(uint8_t *)out->data}, NULL);
    BrotliDecoderDestroyInstance(state);
    if (result == BROTLI_DECODER_RESULT_NEEDS_MORE_OUTPUT) return tl_out_of_room("br", out, err);
    out->size -= (int64_t)room;
    return result == BROTLI_DECODER_RESULT_SUCCESS
               ? TL_OK
               : tl_undecodable(err, "The br data is damaged or cut short");
}

const tl_compressor_ops tl_brotli = {.name = "br", .decode = decode};
