/* CF's units of time. An input has the units, a calendar and a value, each on a line. */
#include <stdlib.h>

#include "array/cf/calendar.h"
#include "fuzz.h"

/* Ends the line, and gives the next one or NULL. */
static char *split_line(char *line)
{
    char *end = line ? strchr(line, '\n') : NULL;
    if (end) *end++ = '\0';
    return end;
}

static void run(tl_arena *arena, const char *data, size_t size)
{
    char *units = tl_arena_zeroed(arena, size + 1);
    if (!units) return;
    if (size) memcpy(units, data, size);
    char *calendar = split_line(units);
    const char *number = split_line(calendar);
    tl_cf_time time, again;
    if (!tl_cf_time_parse(units, calendar, &time)) return;
    const double value = number ? strtod(number, NULL) : 0;
    tl_instant instant = time.epoch;
    if (tl_cf_instant(&time, value, &instant))
        REQUIRE(value < 0 ? instant <= time.epoch : instant >= time.epoch);
    /* The units that joining writes for this instant must hold it, and read back. */
    time.unit = tl_cf_unit_dividing(tl_common_span(instant - time.epoch, time.unit), time.unit);
    REQUIRE((instant - time.epoch) % time.unit == 0);
    const char *written = tl_cf_time_units(arena, &time);
    if (arena->failed) return;
    REQUIRE(tl_cf_time_parse(written, calendar, &again));
    REQUIRE(again.epoch == time.epoch && again.unit == time.unit);
}

const struct fuzzer fuzzer = {.run = run};
