/* Filters: stages of a pipeline that turn each number into another, perhaps of another type. */
#ifndef TL_COMPRESS_FILTERS_FILTER_H
#define TL_COMPRESS_FILTERS_FILTER_H

#include "compress/compress.h"
#include "dtype/dtype.h"

typedef struct tl_number_type {
    const tl_dtype *dtype;
    bool big_endian;
} tl_number_type;

typedef struct tl_filter tl_filter;

/* Up to TL_FILTER_RUN numbers on their way through a filter, in the machine's byte order. */
enum { TL_FILTER_RUN = 512 };
typedef struct tl_filter_run {
    const tl_filter *filter;
    bool encoding;
    const tl_dtype *to_type, *from_type;
    char *to;
    const char *from;
    int count;
    bool is_first;
    /* The filter's own, from one run to the next. */
    uint64_t last_integer;
    double last_real;
} tl_filter_run;

typedef struct tl_filter_ops {
    const char *name;
    /* Checks the two types, and reads the options. May be NULL. */
    tl_code (*configure)(tl_arena *arena, tl_filter *self, const tl_json *options, tl_error *err);
    tl_code (*run)(tl_filter_run *run, tl_error *err);
    const char *precision_option; /* Of a filter that only rounds, which decoding does not undo. */
} tl_filter_ops;

struct tl_filter {
    const tl_filter_ops *ops;
    tl_number_type decoded, encoded;
    double offset, scale;
    int bits;
    const void *detail;
};

/* As numcodecs defines them (filters.c), and as Zarr's extensions do (cast_value.c). */
extern const tl_filter_ops tl_astype, tl_bitround, tl_delta, tl_fixed_scale_offset, tl_quantize;
extern const tl_filter_ops tl_cast_value, tl_scale_offset;

/* The stage lives in the arena. */
tl_code tl_pipeline_add_filter(tl_arena *arena, tl_pipeline *pipeline, const tl_filter_ops *ops,
                               tl_number_type decoded, tl_number_type encoded,
                               const tl_json *options, tl_error *err);

/* ---- For the implementations ---- */

/* Converts adjacent numbers as a C cast does. */
void tl_convert_numbers(const tl_dtype *to_type, void *to, const tl_dtype *from_type,
                        const void *from, int count);

/* Gives (x - offset) * scale, or the reverse when decoding. Each step rounds to `precision`. */
void tl_scale_numbers(const tl_filter_run *run, const tl_dtype *precision, bool to_integers);

#endif
