/* Listening sockets on POSIX. */
#include "platform/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

static int turn_on(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

/* Accepted sockets inherit the options. */
static bool set_options(int fd)
{
#ifdef SO_NOSIGPIPE
    /* Where this exists, SIGPIPE goes to any thread, and not to the writer that has blocked it. */
    if (turn_on(fd, SOL_SOCKET, SO_NOSIGPIPE)) return false;
#endif
    return !fcntl(fd, F_SETFD, FD_CLOEXEC) && !fcntl(fd, F_SETFL, O_NONBLOCK) &&
           !turn_on(fd, SOL_SOCKET, SO_REUSEADDR) && !turn_on(fd, IPPROTO_TCP, TCP_NODELAY);
}

int tl_os_listen_locally(int *port, int *fd)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)*port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    if ((*fd = socket(AF_INET, SOCK_STREAM, 0)) < 0) return errno;
    if (set_options(*fd) && !bind(*fd, (struct sockaddr *)&address, size) &&
        !listen(*fd, SOMAXCONN) && !getsockname(*fd, (struct sockaddr *)&address, &size)) {
        *port = ntohs(address.sin_port);
        return 0;
    }
    const int cause = errno;
    close(*fd);
    *fd = -1;
    return cause;
}

bool tl_os_peer_has_left(int fd)
{
    char byte;
    const ssize_t count = recv(fd, &byte, 1, MSG_PEEK);
    return count == 0 || (count < 0 && errno == ECONNRESET);
}
