/* The command `serve`, which goes on after its report. */
#include <signal.h>

#include "cli.h"

tl_future *start_serve(call *c)
{
    return tl_serve_async(&(tl_operand){.spec = c->specs[0]}, c->options, c->context, &c->server);
}

/* Standard output has only the URL, for scripts. */
void print_serve(const call *c, const tl_report *report)
{
    say(stdout, "%s\n", text_in(report, "url"));
    output_failure();
    if (is_attended(c))
        say(stderr, "Serving the %s as Zarr v3. Press Ctrl-C to stop.\n", text_in(report, "kind"));
}

int serve_until_signal(call *c, int status)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    /* Without its URL, nobody could use the server. */
    if (!status && !output_failure()) {
        pthread_sigmask(SIG_BLOCK, &endings, NULL);
        if (!c->signal_number) sigwait(&endings, &c->signal_number);
        pthread_sigmask(SIG_UNBLOCK, &endings, NULL);
        status = SIGNALLED + c->signal_number;
    }
    tl_server_stop(c->server);
    return status;
}
