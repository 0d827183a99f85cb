/* What `doctor` checks of the Hub. */
#include "stores/remote/ops/doctor.h"

#include "stores/remote/hf/hf.h"

/* The facts are the Hub's, so the Hugging Face cache may answer only in offline mode. */
static tl_code describe(tl_exam *exam, tl_arena *arena, tl_error *err)
{
    static const tl_fact of_server[] = {TL_FACT_RANGES, TL_FACT_SUFFIX_RANGES, TL_FACT_LATENCY,
                                        TL_FACT_READ_THROUGHPUT};
    tl_hf_cache *cache = &((tl_hf *)exam->store->kv)->cache;
    const tl_code rc = tl_remote_describe(exam, arena, err);
    if (!cache->is_offline) cache->folder = NULL;
    for (size_t i = 0; cache->is_offline && i < TL_COUNT(of_server); i++)
        tl_exam_note(exam, of_server[i], TL_ANSWER_UNKNOWN,
                     "Offline mode (HF_HUB_OFFLINE) is on, so only the cache was examined");
    return rc;
}

const tl_store_checks tl_hf_checks = {.describe = describe, .get_range = tl_remote_get_range};
