/* What formats share whose arrays are entries of a zip archive. */
#ifndef TL_FORMATS_ZIPPED_ZIPPED_H
#define TL_FORMATS_ZIPPED_ZIPPED_H

#include "formats/file.h"
#include "stores/zip/parts.h"

typedef struct tl_zipped {
    tl_zip_directory *directory;
    bool is_safe;    /* Compressed entries are refused. */
    bool lacks_crcs; /* Its writer has left them out. */
} tl_zipped;

/* The name of the first entry of an archive that starts so, or no bytes. */
tl_bytes tl_zipped_first_name(tl_bytes head);

/* Sets `directory`, which the arena holds. */
tl_code tl_zipped_open(tl_arena *arena, tl_object *file, tl_zipped *archive, tl_error *err);

tl_code tl_zipped_entry(const tl_zipped *archive, tl_object *file, tl_zip_entry *entry,
                        tl_zip_checking checking, tl_object **out, tl_error *err);

/* Call it after tl_plain_describe_flat, which has taken the entry for the file. */
tl_code tl_zipped_derive(tl_description *description, const tl_zipped *archive, tl_zip_entry *entry,
                         tl_error *err);

#endif
