/* Where a view may differ from one background value, found from what its arrays have stored. */
#ifndef TL_OPS_SCAN_REGIONS_H
#define TL_OPS_SCAN_REGIONS_H

#include "array/driver.h"

typedef struct tl_region_sink {
    /* Whether chunks that are absent may be left out, given the element that the view shows for
     * them. It is called for one array at a time, and the element lasts as long as the scan. */
    bool (*is_background)(void *arg, const char *element);
    /* Takes a box of the view's positions, on any thread. Boxes may overlap. */
    tl_code (*add)(void *arg, const tl_box *box, tl_error *err);
    void *arg;
    int64_t reads;     /* How many the caller would otherwise make, or 0 for one a chunk. */
    int64_t most_keys; /* An array with more is taken to be full. 0 for no limit. */
} tl_region_sink;

/* Adds boxes that cover all but the background. Where nothing is known, that is the whole domain.
 * `t` leads from the view's positions into the driver, and is resolved. */
tl_code tl_scan_regions(tl_driver *driver, const tl_transform *t, const tl_region_sink *sink,
                        tl_error *err);

/* Replaces a box with one around the positions that `t` maps into it. False if there are none. */
bool tl_box_preimage(const tl_transform *t, tl_box *box);

#endif
