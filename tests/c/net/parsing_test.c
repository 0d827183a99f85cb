/* The parsers of what servers send, on good and on damaged input. */
#include "support.h"

#include <time.h>

#include "net/auth/auth.h"
#include "json/secret.h"

static tl_bytes bytes_of(const char *content)
{
    return (tl_bytes){content, (int64_t)strlen(content)};
}

static void content_ranges(void)
{
    int64_t offset, size, total;
    assert_true(tl_parse_content_range("bytes 5-9/100", &offset, &size, &total));
    assert_true(offset == 5 && size == 5 && total == 100);
    assert_true(tl_parse_content_range("bytes 0-0/*", &offset, &size, &total) && total == -1);
    for (const char *const *bad =
             TL_NAMES("", "bytes 0--1/0", "bytes 9-5/10", "bytes 0-10/10", "bytes */5",
                      "bytes 0-99999999999999999999/*", "bytes 1-2", "bytes 1-2/3x");
         *bad; bad++)
        assert_false(tl_parse_content_range(*bad, &offset, &size, &total));
}

static void rate_limits(void)
{
    assert_int_equal(tl_parse_rate_limit("\"resolvers\";r=0;t=55"), 55);
    assert_int_equal(tl_parse_rate_limit("\"a\";r=9;t=80, \"b\"; t=7; r=0, \"c\";r=0;t=3"), 7);
    for (const char *const *none =
             TL_NAMES("", ";", ",;,", "a;t=5", "a;r=0", "a;r=0;t=-4", "a;r=0,t=4");
         *none; none++)
        assert_int_equal(tl_parse_rate_limit(*none), 0);
}

static void hosts_of_the_clouds(void)
{
    for (const char *const *url = TL_NAMES(
             "https://s3.amazonaws.com", "https://s3.us-gov-west-1.amazonaws.com/bucket",
             "https://a.b.s3-fips.dualstack.us-east-1.amazonaws.com:443",
             "https://s3-eu-west-1.amazonaws.com", "https://s3.cn-north-1.amazonaws.com.cn",
             "https://bucket.vpce-1a-2b.s3.us-east-1.vpce.amazonaws.com");
         *url; url++)
        assert_true(tl_is_aws_s3(*url));
    for (const char *const *url = TL_NAMES(
             "http://s3.amazonaws.com", "https://s3.amazonaws.com.example",
             "https://example/https://s3.amazonaws.com", "https://s3.amazonaws.com@example",
             "https://s3-1.us-east-1.elb.amazonaws.com", "https://s3-1.elb.us-east-1.amazonaws.com",
             "https://ec2-1-2-3-4.compute-1.amazonaws.com", "https://s3.compute-1.amazonaws.com",
             "https://s3.execute-api.us-east-1.amazonaws.com", "https://s3xamazonaws.com");
         *url; url++)
        assert_false(tl_is_aws_s3(*url));
    assert_true(tl_is_azure_storage("https://mine.blob.core.windows.net/"));
    assert_false(tl_is_azure_storage("http://mine.blob.core.windows.net"));
    assert_false(tl_is_azure_storage("https://mine.blob.core.windows.net.example"));
    assert_true(tl_is_aws_container_service("http://[fd00:ec2::23]/v1/credentials"));
    assert_true(tl_is_aws_container_service("http://169.254.170.2/v2"));
    assert_false(tl_is_aws_container_service("http://169.254.170.2.example/"));
}

static const char PARTS[] =
    "\r\n--b\r\nContent-Type: x\r\nContent-Range: bytes 2-8/20\r\n\r\n\r\n--b\r\n"
    "\r\n--b\r\ncontent-range:bytes 18-19/20\r\n\r\nyz\r\n--b--\r\n";
static const char XML[] =
    " <?xml version='1.0'?><Error><Code>A&amp;B</Code><Message>one\ntwo</Message>"
    "<Name Encoded='true'>x</Name><Name/></Error>";
static const char INI[] = "# c\n[a]\nk = 1\ns3 =\n  k = 2\n[ b ]\n  K=3=4\r\n  j: 5";

static void good_input(void)
{
    tl_bytes rest = bytes_of(PARTS), part;
    int64_t offset, total;
    assert_true(tl_next_byte_range(&rest, &offset, &part, &total) && offset == 2 && part.size == 7);
    assert_true(tl_next_byte_range(&rest, &offset, &part, &total) && offset == 18 && total == 20);
    assert_memory_equal(part.data, "yz", 2);
    assert_false(tl_next_byte_range(&rest, &offset, &part, &total));

    const tl_json *xml;
    OK(tl_xml_parse(&test_arena, bytes_of(XML), &xml, ERR));
    assert_string_equal(tl_json_get_str(tl_json_get(xml, "Error"), "EncodedName"), "x");
    const tl_complaint complaint =
        tl_reply_complaint(&(tl_reply){.data = (char *)XML, .size = sizeof XML - 1});
    assert_string_equal(complaint.code, "A&B");
    assert_string_equal(complaint.message, "one");

    const tl_json *a = tl_ini_section(&test_arena, INI, NULL, "a"),
                  *b = tl_ini_section(&test_arena, INI, NULL, "b");
    assert_string_equal(tl_json_show(a).text, text("{'k':'1','s3.k':'2'}"));
    assert_string_equal(tl_json_show(b).text, text("{'k':'3=4','j':'5'}"));

    assert_true(tl_parse_iso_date("1970-01-02T00:00:01.5Z") == 86401);
    assert_true(tl_parse_iso_date("1970-01-02T01:00:00+01:00") == 86400);
    assert_string_equal(tl_unescape(&test_arena, "a+%2B%00%4", 10, true), "a +%00%4");
}

static void damaged_input(void)
{
    const char *const samples[] = {PARTS, XML, INI};
    for (int round = 0; round < 3000; round++) {
        const char *sample = samples[round % 3];
        const int64_t size = random_in(1, (int64_t)strlen(sample));
        char *data = memcpy(malloc((size_t)size), sample, (size_t)size);
        for (int i = 0; i < round % 4; i++)
            data[random_in(0, size - 1)] = "09\n<>[=-\0"[random_in(0, 8)];
        tl_bytes rest = {data, size}, part;
        for (int64_t offset, total; tl_next_byte_range(&rest, &offset, &part, &total);)
            assert_true(part.data >= data && part.data + part.size <= data + size);
        assert_null(
            strchr(tl_reply_complaint(&(tl_reply){.data = data, .size = size}).message, '\n'));
        tl_ini_section(&test_arena, tl_arena_text(&test_arena, data, (size_t)size), NULL, "a");
        free(data);
    }
    const tl_json *xml;
    const char *deep = "";
    for (int i = 0; i < 70; i++) deep = text("<a>%s</a>", deep);
    for (const char *const *bad = TL_NAMES("", deep, "<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>");
         *bad; bad++)
        EXPECT(TL_INVALID_ARGUMENT, tl_xml_parse(&test_arena, bytes_of(*bad), &xml, ERR));
}

static void http_dates(void)
{
    for (const char *const *date =
             TL_NAMES("Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT",
                      "Sun Nov  6 08:49:37 1994", "Sun, 06 Nov 1994 03:49:37 EST");
         *date; date++)
        assert_true(tl_parse_http_date(*date) == 784111777);
    for (time_t seconds = 1; seconds < 2000000000; seconds += 7654321) {
        char date[32];
        strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S GMT",
                 gmtime_r(&seconds, &(struct tm){0}));
        assert_true(tl_parse_http_date(date) == (double)seconds);
    }
    for (const char *const *bad =
             TL_NAMES("", "Sun, 06 Nov 1894 08:49:37 GMT", "Sun, 06 Nox 1994 08:49:37 GMT",
                      "Sun, 32 Nov 1994 08:49:37 GMT");
         *bad; bad++)
        assert_true(tl_parse_http_date(*bad) == 0);
}

static void secrets(void)
{
    const char *stand_in = tl_secret_hide(&test_arena, "a\"b", 3), *revealed;
    assert_string_equal(tl_secret_hide(&test_arena, "a\"b", 3), stand_in);
    assert_string_equal(tl_secret_hide(&test_arena, stand_in, strlen(stand_in)), stand_in);
    OK(tl_secret_reveal(&test_arena, text("hidden-%s&hidden-", stand_in), &revealed, ERR));
    assert_string_equal(revealed, "hidden-a\"b&hidden-");
    EXPECT(TL_INVALID_ARGUMENT,
           tl_secret_reveal(&test_arena, text("hidden-%032d", 0), &revealed, ERR));
    char *json;
    OK(tl_secrets_reveal(stand_in, &json, ERR));
    assert_string_equal(json, "a\\u0022b");
    tl_free(json);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(content_ranges), TEST(good_input),  TEST(damaged_input),      TEST(secrets),
        TEST(http_dates),     TEST(rate_limits), TEST(hosts_of_the_clouds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
