/* Chooses the codec of a new array, and translates compressors between formats. */
#include "codec/dense.h"
#include "compress/stages.h"
#include "dtype/scalar.h"
#include "ops/target/target.h"

enum { BLOSC_SHUFFLES = 3 };

tl_codec_summary tl_summarize_codec(tl_arena *arena, const tl_description *description)
{
    const tl_format_jobs *jobs = tl_jobs_of_format(description ? description->format : NULL);
    return jobs->summarize ? jobs->summarize(arena, description) : (tl_codec_summary){0};
}

static bool is_negative(const tl_json *value)
{
    return tl_json_is(value, TL_JSON_NUMBER) && *value->text == '-';
}

/* A negative level stands for the usual one, except in zstd. */
static tl_compression recognize(const tl_format *format, tl_codec_summary summary)
{
    if (!summary.id) return (tl_compression){.name = "none"};
    const tl_codec_name *row = tl_jobs_of_format(format)->codec_names;
    while (row->name && !tl_streq(row->id, summary.id)) row++;
    const tl_json *shuffle = tl_json_get(summary.options, "shuffle"),
                  *level = row->level ? tl_json_get(summary.options, row->level) : NULL;
    const bool usual =
        !tl_json_given(level) || (is_negative(level) && !tl_streq(row->name, "zstd"));
    return (tl_compression){.name = row->name,
                            .inner = tl_json_get_str(summary.options, "cname"),
                            .level = usual ? NULL : level,
                            .shuffle = is_negative(shuffle) ? NULL : shuffle,
                            .checksum = tl_json_is_true(tl_json_get(summary.options, "checksum"))};
}

static tl_code spell(tl_arena *arena, const tl_format_jobs *jobs, tl_compression c, bool sharded,
                     tl_json *spec, tl_error *err)
{
    const tl_codec_name *row = jobs->codec_names;
    const char *others = "none";
    for (; row->name && !tl_streq(row->name, c.name); row++)
        others = tl_arena_printf(arena, "%s%s%s", others, row[1].name ? ", " : " and ", row->name);
    if (!row->name && !tl_streq(c.name, "none"))
        return tl_invalid(err, "The \"%s\" driver has no codec \"%s\", only %s", jobs->format->name,
                          c.name, others);
    tl_json *options = tl_json_object(arena);
    uint64_t shuffle;
    if (row->level) tl_json_set(arena, options, row->level, c.level);
    tl_json_set_str(arena, options, "cname", c.inner);
    if (tl_json_to_uint(c.shuffle, &shuffle) && shuffle < BLOSC_SHUFFLES)
        tl_json_set(arena, options, "shuffle", c.shuffle);
    if (c.checksum) tl_json_set(arena, options, "checksum", tl_json_bool(true));
    return jobs->spell_codec(arena, row->id, options, sharded, spec, err);
}

static bool is_writable(const tl_codec *codec)
{
    const tl_dense *dense = tl_dense_of(codec->leaf);
    return !dense || !tl_pipeline_check_writable(&dense->pipeline, NULL);
}

tl_code tl_target_codec(tl_arena *arena, const tl_format_jobs *jobs, const tl_original *original,
                        const tl_wanted *wanted, tl_new_chunks chunks, const tl_json **out,
                        bool *is_kept, tl_error *err)
{
    tl_json *spec = tl_json_edit(arena, wanted->codec);
    if (!tl_json_get(spec, "driver")) tl_json_set_str(arena, spec, "driver", jobs->format->name);
    *out = NULL;
    if (wanted->codec) return tl_normalize_codec_spec(arena, spec, out, err);

    const tl_description *stored = original->stored;
    const tl_codec_summary summary = tl_summarize_codec(arena, stored);
    const tl_compression old = stored ? recognize(stored->format, summary) : (tl_compression){0};
    const bool keep = tl_streq(wanted->compression.name, "keep"),
               chosen = !keep && wanted->compression.name,
               same_format = tl_original_jobs(original) == jobs,
               inherits = keep || (same_format && !jobs->spell_usual_codec),
               is_as_good =
                   tl_streq(old.inner && !wanted->has_first_defaults ? old.inner : old.name,
                            "zstd") &&
                   (old.checksum || summary.has_checksum);
    *is_kept = stored && !chosen && same_format && chunks.are_the_same &&
               (inherits || is_as_good) && is_writable(stored->codec);
    if (*is_kept) {
        *out = stored->schema.codec;
        return TL_OK;
    }
    if (keep && !old.name) return tl_invalid(err, "The source's codec cannot be kept");
    const bool passes_on =
        keep || (inherits && (!jobs->passes_on || jobs->passes_on(old.name, wanted->dtype)));
    const tl_compression c = chosen ? wanted->compression : old;
    if (chosen || (passes_on && old.name))
        TL_TRY(spell(arena, jobs, c, chunks.are_sharded, spec, err));
    else if (jobs->spell_usual_codec && wanted->has_first_defaults)
        TL_TRY(spell(arena, jobs, (tl_compression){.name = "zstd", .checksum = true},
                     chunks.are_sharded, spec, err));
    else if (jobs->spell_usual_codec)
        jobs->spell_usual_codec(arena, &chunks, original->attributes, spec);
    else
        return TL_OK;
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    const tl_code rc = tl_normalize_codec_spec(arena, spec, out, err);
    return rc ? tl_wrap(err, rc, "In the option \"codec\"") : TL_OK;
}

bool tl_same_members(const tl_json *a, const tl_json *b, const char *const *keys)
{
    for (; *keys; keys++) {
        const tl_json *x = tl_json_get(a, *keys), *y = tl_json_get(b, *keys);
        if ((x || y) && !tl_json_equal(x, y)) return false;
    }
    return true;
}

static bool same_chunks(const tl_description *a, const tl_description *b)
{
    const tl_codec *x = a->codec, *y = b->codec;
    if (x->dtype != y->dtype || x->rank != y->rank || x->is_field || !a->format->create ||
        !tl_scalar_equal(x->dtype, x->fill, y->fill))
        return false;
    for (int d = 0; d < x->rank; d++)
        if (x->shape[d] != y->shape[d] || x->leaf->shape[d] != y->leaf->shape[d] ||
            a->grid.dims[d].edges || b->grid.dims[d].edges ||
            a->grid.dims[d].origin != b->grid.dims[d].origin)
            return false;
    return true;
}

bool tl_same_encoding(tl_arena *arena, const tl_description *a, const tl_description *b)
{
    const tl_format_jobs *jobs = tl_jobs_of_format(a->format);
    if (!same_chunks(a, b)) return false;
    if (a->format == b->format)
        return tl_json_equal(a->schema.codec, b->schema.codec) &&
               (!jobs->same_encoding || jobs->same_encoding(a, b));
    const tl_codec_summary of_a = tl_summarize_codec(arena, a), of_b = tl_summarize_codec(arena, b);
    const tl_compression x = recognize(a->format, of_a), y = recognize(b->format, of_b);
    return of_a.is_plain && of_b.is_plain && a->codec->dtype->kind <= TL_KIND_COMPLEX &&
           tl_streq(x.name, y.name) && !tl_streq(x.name, "xz") && x.checksum == y.checksum &&
           (x.inner == y.inner || tl_streq(x.inner, y.inner)) &&
           (x.level == y.level || tl_json_equal(x.level, y.level));
}
