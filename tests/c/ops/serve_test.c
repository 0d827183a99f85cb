/* Serving: values over a socket, ranges, stopping at any moment, and failed allocations. */
#include "reports.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "faults.h"
#include "ops/serve/http.h"

static const uint16_t values[4][4] = {{1, 3, 10, 10}, {5, 7, 10, 10}, {0, 0, 2, 2}, {0, 0, 4, 4}};

static tl_operand make_image(void)
{
    const tl_array *array = create_array(
        "a", "zarr3", "'dtype':'uint16','schema':{'domain':{'shape':[4,4],'labels':['y','x']}}");
    write_box(array, SHAPE(0, 0), SHAPE(4, 4), values);
    return (tl_operand){.spec = in_folder("a")};
}

/* Allocates nothing, so that it may run while allocations fail. */
static int send_request(const char *url, const char *key)
{
    char *path, request[256];
    const long port = strtol(strrchr(url, ':') + 1, &path, 10);
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)port),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int fd = socket(AF_INET, SOCK_STREAM, 0),
              length = snprintf(request, sizeof request,
                                "GET %s%s HTTP/1.0\r\nHost: localhost\r\n\r\n", path, key);
    assert_int_equal(connect(fd, (const struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(send(fd, request, (size_t)length, 0), length);
    return fd;
}

/* Returns the status. The body lasts until the next call. */
static long get(const char *url, const char *key, tl_body *body)
{
    static char reply[8192];
    const int fd = send_request(url, key);
    const ssize_t size = recv(fd, reply, sizeof reply - 1, MSG_WAITALL);
    close(fd);
    assert_true(size > 12);
    reply[size] = '\0';
    body->data = strstr(reply, "\r\n\r\n") + 4;
    body->size = reply + size - body->data;
    return strtol(reply + 9, NULL, 10);
}

static void expect_means(tl_body body)
{
    assert_int_equal(body.size, 8);
    assert_memory_equal(body.data, ((uint16_t[]){4, 10, 0, 3}), 8);
}

static void an_image(void)
{
    const tl_operand source = make_image();
    tl_server *server;
    tl_body body;
    const tl_json *report = report_of(tl_serve_async(&source, "{\"display\":true}", NULL, &server));
    const char *url = tl_json_get_str(report, "url");
    expect_json(report, "{'kind':'image','images':[{'axes':'yx','levels':2,'stored_levels':1}]}");
    assert_int_equal(get(url, "zarr.json", &body), 200);
    expect_json(parsed(body.data),
                "{'attributes':{'ome':{'omero':{'channels':[{'window':{'start':0,'end':10}}]}}}}");
    assert_int_equal(get(url, "0/c/0/0", &body), 200);
    assert_memory_equal(body.data, values, sizeof values);
    assert_int_equal(get(url, "1/c/0/0", &body), 200);
    expect_means(body);
    assert_int_equal(get(url, "1/c/0/1", &body), 404);
    tl_server_stop(server);
}

static void stopping_at_any_moment(void)
{
    const tl_operand source = make_image();
    for (int round = 0; round < 20; round++) {
        tl_server *server;
        tl_future *start = tl_serve_async(&source, NULL, NULL, &server);
        int clients[8] = {0};
        if (round % 2) {
            const char *url = tl_json_get_str(report_of(tl_future_retain(start)), "url");
            for (size_t i = 0; i < TL_COUNT(clients); i++)
                clients[i] = send_request(url, "1/c/0/0");
        }
        usleep((useconds_t)random_in(0, 500));
        tl_server_stop(server);
        const tl_code rc = tl_future_consume(start, ERR);
        assert_true(rc == TL_OK || rc == TL_CANCELLED);
        for (size_t i = 0; round % 2 && i < TL_COUNT(clients); i++) close(clients[i]);
    }
}

static void ranges(void)
{
    static const struct {
        const char *header, *part;
        int status;
    } cases[] = {{"bytes=1-2", "bc", 206},
                 {"BYTES=3-", "de", 206},
                 {"bytes=-2", "de", 206},
                 {"bytes=-9", "abcde", 206},
                 {"bytes=4-99999999999999999999999", "e", 206},
                 {"bytes=5-", "abcde", 416},
                 {"bytes=-0", "abcde", 416},
                 {"bytes=2-1", "abcde", 200},
                 {"bytes=-", "abcde", 200},
                 {"bytes=", "abcde", 200},
                 {"rows=1-2", "abcde", 200}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        tl_body body = {"abcde", 5};
        assert_int_equal(tl_apply_range(cases[i].header, &body), cases[i].status);
        assert_string_equal(text("%.*s", (int)body.size, body.data), cases[i].part);
    }
}

static void allocations_fail_at_the_start(void)
{
    const tl_operand source = make_image();
    for (int64_t after = 0, is_reached = true; is_reached; after += random_in(1, 9)) {
        tl_server *server;
        fault_arm((fault){.sites = AT_ALLOCATION, .after = after});
        tl_future *start = tl_serve_async(&source, "{\"display\":true}", NULL, &server);
        const tl_code rc = tl_future_result(start, ERR);
        is_reached = fault_disarm();
        if (rc) EXPECT(TL_RESOURCE_EXHAUSTED, rc);
        if (!rc) expect_json(report_of(tl_future_retain(start)), "{'kind':'image','warnings':[]}");
        tl_server_stop(server);
        tl_future_release(start);
    }
}

static void allocations_fail_in_a_request(void)
{
    const tl_operand source = make_image();
    tl_server *server;
    tl_body body;
    const char *url =
        tl_json_get_str(report_of(tl_serve_async(&source, NULL, NULL, &server)), "url");
    for (int64_t after = 0, is_reached = true; is_reached; after++) {
        fault_arm((fault){.sites = AT_ALLOCATION, .after = after});
        const long status = get(url, "1/c/0/0", &body);
        is_reached = fault_disarm();
        if (status == 200) expect_means(body);
        assert_true(status == 200 || (is_reached && status >= 500));
    }
    tl_server_stop(server);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_image),
        TEST(stopping_at_any_moment),
        TEST(ranges),
        TEST(allocations_fail_at_the_start),
        TEST(allocations_fail_in_a_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
