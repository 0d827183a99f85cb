/* Sockets that listen on this machine only. platform/file.h closes them. */
#ifndef TL_PLATFORM_SOCKET_H
#define TL_PLATFORM_SOCKET_H

#include "tensorlith/common.h"

/* Listens on 127.0.0.1 without blocking. A `*port` of 0 is replaced by a free one. Returns 0 or an
 * errno value. */
int tl_os_listen_locally(int *port, int *fd);

/* Whether the other end of a socket that does not block has closed, with nothing left to read. */
bool tl_os_peer_has_left(int fd);

#endif
