/* Reads ranges of an OCDBT database's data files. */
#include <inttypes.h>

#include "kv/staleness.h"
#include "stores/ocdbt/parts.h"

void tl_ocdbt_name_location(tl_builder *name, const tl_ocdbt_location *location)
{
    tl_builder_add(name, (int64_t[]){location->offset, location->size, location->base_length},
                   3 * sizeof(int64_t));
    tl_builder_add(name, location->path, strlen(location->path) + 1);
}

bool tl_ocdbt_leaves_folder(const char *path)
{
    return *path == '/' || tl_streq(path, "..") || tl_starts_with(path, "../") ||
           strstr(path, "/../") || tl_ends_with(path, "/..");
}

tl_code tl_ocdbt_open_location(const tl_kvstore *data, const tl_ocdbt_location *location,
                               tl_access access, tl_object **out, tl_error *err)
{
    *out = NULL;
    if (tl_ocdbt_leaves_folder(location->path))
        return tl_ocdbt_damaged(err, "The data file lies outside the database's folder");
    const tl_staleness *staleness = tl_staleness_current();
    const tl_scope *scope = tl_scope_switch(NULL);
    tl_scope immutable;
    tl_staleness_enter_immutable(&immutable, staleness);
    const tl_code rc = tl_kv_open(data, location->path, access, out, err);
    tl_scope_leave(&immutable);
    tl_scope_switch(scope);
    if (rc) return rc;
    if (!*out) return tl_ocdbt_damaged(err, "The data file is missing");
    const int64_t size = (*out)->size;
    if (location->offset + location->size <= size) return TL_OK;
    tl_object_release(*out);
    *out = NULL;
    return tl_ocdbt_damaged(err, "The data file holds only %" PRId64 " bytes", size);
}

tl_code tl_ocdbt_read_record(const tl_kvstore *data, const tl_ocdbt_location *location,
                             tl_scratch *out, tl_error *err)
{
    tl_object *file;
    TL_TRY(tl_ocdbt_open_location(data, location,
                                  (tl_access){.offset = location->offset, .size = location->size},
                                  &file, err));
    tl_code rc = tl_limit_check(TL_LIMIT_METADATA_BYTES, location->size, "Its size", err);
    if (!rc) rc = tl_scratch_reserve(out, location->size + 1, 0, err);
    if (!rc) rc = tl_object_read(file, location->offset, location->size, out->data, err);
    tl_object_release(file);
    return rc;
}

tl_code tl_ocdbt_wrap_error(const tl_kvstore *data, const char *thing,
                            const tl_ocdbt_location *location, tl_code code, tl_error *err)
{
    if (!code || code == TL_WOULD_BLOCK || code == TL_CANCELLED) return code;
    return tl_wrap(err, code, "In the OCDBT %s at bytes [%" PRId64 ", %" PRId64 ") of %s", thing,
                   location->offset, location->offset + location->size,
                   tl_kv_show(data, location->path).text);
}
