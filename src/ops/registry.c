/* The rows of the stores and formats that have code of their own for jobs. */
#include "ops/registry.h"

#include "stores/file/ops/jobs.h"

static const tl_store_jobs *const stores[] = {&tl_file_jobs};

const tl_store_jobs *tl_jobs_of_store(const tl_kvstore *store)
{
    static const tl_store_jobs none;
    for (size_t i = 0; i < TL_COUNT(stores); i++)
        if (stores[i]->store == store->kv->ops) return stores[i];
    return &none;
}
