/* What `doctor` checks of remote stores. See tl_store_checks for the functions. */
#ifndef TL_STORES_REMOTE_OPS_DOCTOR_H
#define TL_STORES_REMOTE_OPS_DOCTOR_H

#include "ops/doctor/doctor.h"
#include "stores/remote/stores.h"

extern const tl_store_checks tl_remote_checks, tl_hf_checks, tl_s3_checks;

/* Has the store give up soon, so that an error shows its cause, and keeps it from any disk cache.
 */
void tl_remote_prepare_for_checks(tl_kv *kv);

tl_check tl_remote_describe;
tl_code tl_remote_get_range(const tl_kvstore *file, int64_t offset, int64_t size,
                            tl_range_reply *out, tl_error *err);
tl_code tl_remote_put_unchecked(const tl_kvstore *file, tl_trial_change trial,
                                tl_generation *result, tl_error *err);

#endif
