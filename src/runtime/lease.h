/* Leases: how a process shows that it still holds a file, to hosts that cannot see its locks.
 *
 * One thread sets the modification time of each leased file every few seconds. Other hosts take a
 * file whose time is TL_LEASE_SECONDS old for abandoned. Closing the file ends its lease. */
#ifndef TL_RUNTIME_LEASE_H
#define TL_RUNTIME_LEASE_H

#include "platform/lock.h"

enum { TL_LEASE_SECONDS = 30, TL_RENEWAL_SECONDS = 5 };

/* Where no thread can be started, the lease is not renewed. */
void tl_lease_begin(tl_private_fd *file);

/* False if the file is not leased, or too briefly for anyone to have taken it for abandoned. */
bool tl_lease_may_have_lapsed(const tl_private_fd *file);

/* Renews it at once. */
void tl_lease_renew(int fd);

#endif
