/* All of tensorlith. Start with array.h. */
#ifndef TENSORLITH_TENSORLITH_H
#define TENSORLITH_TENSORLITH_H

#include "tensorlith/array.h"
#include "tensorlith/batch.h"
#include "tensorlith/buffer.h"
#include "tensorlith/cast.h"
#include "tensorlith/checkpoint.h"
#include "tensorlith/common.h"
#include "tensorlith/context.h"
#include "tensorlith/copy.h"
#include "tensorlith/dtype.h"
#include "tensorlith/error.h"
#include "tensorlith/future.h"
#include "tensorlith/gather.h"
#include "tensorlith/group.h"
#include "tensorlith/index.h"
#include "tensorlith/inspect.h"
#include "tensorlith/kvstore.h"
#include "tensorlith/limits.h"
#include "tensorlith/ocdbt.h"
#include "tensorlith/pyramid.h"
#include "tensorlith/recover.h"
#include "tensorlith/refs.h"
#include "tensorlith/report.h"
#include "tensorlith/secret.h"
#include "tensorlith/spec.h"
#include "tensorlith/transaction.h"
#include "tensorlith/verify.h"
#include "tensorlith/view.h"

#endif
