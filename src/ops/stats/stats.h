/* The parts of the statistics job.
 *
 * A reduction has one result, a *cell*, for each position of the dimensions that it keeps. It reads
 * the array in blocks of whole chunks. The blocks that feed the same cells make a *tile*.
 */
#ifndef TL_OPS_STATS_STATS_H
#define TL_OPS_STATS_STATS_H

#include "array/cf/packing.h"
#include "kernel/summary.h"
#include "ops/operand.h"
#include "ops/scan/stored_blocks.h"
#include "ops/target/original.h"

typedef enum tl_measure_kind {
    TL_STAT_COUNT,
    TL_STAT_MIN,
    TL_STAT_MAX,
    TL_STAT_MEAN,
    TL_STAT_STD,
    TL_STAT_HISTOGRAM,
    TL_STATS
} tl_measure_kind;

extern const char *const tl_measure_names[];

typedef struct tl_stats_options {
    uint32_t measures; /* As bits. */
    int64_t bins;
    bool has_range, is_raw;
    double range[2];
} tl_stats_options;

/* ---- histogram.c ---- */

/* The most values that one call takes. They stay in the first-level cache. */
enum { TL_STATS_RUN = 2048 };

typedef struct tl_histogram {
    tl_binning binning;
    bool adapts, is_empty; /* One that adapts has one cell, and bins as wide as 2^exponent. */
    int exponent;
    /* For each cell its bins, and a slot for what has none. One that adapts has as many again to
     * spare. */
    int64_t *counts;
} tl_histogram;

/* Whether doubles can tell the edges of these bins apart. */
bool tl_range_is_usable(const tl_stats_options *options);

/* An empty one, without `counts`. */
tl_histogram tl_histogram_of(const tl_stats_options *options, bool holds_integers);

/* Adds rows of `width` values. Column i counts for cell `first + (start + i) % period`. */
void tl_histogram_add(tl_histogram *h, const double *values, int64_t rows, int64_t width,
                      int64_t first, int64_t start, int64_t period);

/* Adds each count of `from`, `weight` times. */
void tl_histogram_merge(tl_histogram *h, const tl_histogram *from, int64_t cells, int64_t weight);

/* ---- reduce.c ---- */

/* Set the first four members and zero the rest; end with tl_reduction_clear. */
typedef struct tl_reduction {
    tl_stats_options options;
    tl_original original;
    tl_cf_packing packing;
    uint32_t reduced;     /* Dimensions, as bits. */
    bool counts_progress; /* Toward that of the current operation. */
    /* From tl_reduction_plan. */
    tl_driver *driver;
    tl_transform *transform;
    int order[TL_MAX_RANK];    /* The dimensions as they are stored, outermost first. */
    int kept[TL_MAX_RANK];     /* Those that remain, in the array's order. */
    int rank;                  /* Their number. */
    int64_t elements, stored;  /* For each cell; in all the blocks that are read. */
    bool is_plain, is_counted; /* Stored numbers stand for themselves; moments are kept. */
    const tl_dtype *compared;  /* The type in which extremes are found. */
    const tl_dtype *extreme;   /* The type in which they are given. */
    const char *no_extreme;    /* If that is an integer: what stands for no values. */
    tl_blocks blocks;
    tl_table tiles;         /* Unless all blocks are chosen: a table of them for each tile. */
    const char *background; /* The element that the other blocks hold. */
    int64_t tile_bytes, block_bytes;
    tl_binning binning; /* Of the results. It is final once they are. */
} tl_reduction;

/* Finds the stored blocks. The arena holds what the plan needs. */
tl_code tl_reduction_plan(tl_arena *arena, tl_reduction *r, int64_t budget, tl_error *err);
void tl_reduction_clear(tl_reduction *r);

/* The type and the shape of a measure's results. */
void tl_reduction_describe(const tl_reduction *r, tl_measure_kind measure, tl_buffer *out);

/* Fills those of the buffers that are not NULL, which have one shape but for the bins, with the
 * cells from the position `origin` on. Threads may do that at once if the bins are fixed. */
tl_code tl_reduction_run(tl_reduction *r, const int64_t *origin, const int64_t *shape,
                         tl_buffer *const out[static TL_STATS], tl_error *err);

/* ---- totals.c ---- */

/* What is known of a tile's cells from some of its blocks. The cells are in the stored order. */
typedef struct tl_totals {
    struct tl_totals *next;
    tl_scratch memory;
    int64_t cells, blocks;
    char *min, *max;
    tl_moments moments;
    tl_histogram histogram;
} tl_totals;

/* Chooses the types, and whether to count. */
tl_code tl_totals_plan(tl_arena *arena, tl_reduction *r, tl_error *err);

int64_t tl_totals_cell_bytes(const tl_reduction *r);
tl_code tl_totals_create(const tl_reduction *r, int64_t cells, tl_totals **out, tl_error *err);
void tl_totals_destroy(tl_totals *list);

/* Adds matrices of `rows` by `width` elements, in which each column belongs to the next cell. */
void tl_totals_add(const tl_reduction *r, tl_totals *t, const char *block, int64_t rows,
                   int64_t width);

void tl_totals_merge(const tl_reduction *r, tl_totals *t, const tl_totals *from);

/* Gives every cell `vacant` elements of background, and turns the totals into results. Each buffer
 * is NULL, or has the dimensions in the order of the cells. */
tl_code tl_totals_finish(tl_reduction *r, tl_totals *t, int64_t vacant,
                         const tl_buffer *const out[static TL_STATS], tl_error *err);

/* ---- report.c ---- */

/* The edges of the bins. `histogram` has the results, or is NULL if the bins are fixed. */
const tl_json *tl_stats_edges(tl_arena *arena, const tl_reduction *r, const tl_buffer *histogram);

/* The report of one array, with its results or without. */
tl_json *tl_stats_report(tl_arena *arena, const char *name, const tl_reduction *r,
                         tl_buffer *const results[static TL_STATS], bool has_values);

/* ---- output.c ---- */

/* Writes the results to the option "output", and gives the report of that copy. Without `results`,
 * the one measure is computed as it is written. The job's arena holds the report. */
tl_code tl_stats_write(tl_job_operand *source, const tl_json *options, tl_reduction *r,
                       tl_buffer *const *results, const tl_json **out, tl_error *err);

/* Fails if that output overlaps the source. */
tl_code tl_stats_check_output(const tl_job_operand *source, const char *output, tl_error *err);

#endif
