/* CF's units of time, such as "hours since 1900-01-01", in all of its calendars. */
#ifndef TL_ARRAY_CF_CALENDAR_H
#define TL_ARRAY_CF_CALENDAR_H

#include "util/text.h"

/* Nanoseconds from the start of 1970 in some calendar. */
__extension__ typedef __int128 tl_instant;

typedef enum tl_calendar {
    TL_MIXED_CALENDAR, /* Julian, and from 15 October 1582 Gregorian. */
    TL_GREGORIAN_CALENDAR,
    TL_JULIAN_CALENDAR,
    TL_365_DAY_CALENDAR,
    TL_366_DAY_CALENDAR,
    TL_360_DAY_CALENDAR,
    TL_ATOMIC_CALENDAR
} tl_calendar;

typedef struct tl_cf_time {
    tl_instant epoch;
    int64_t unit; /* Nanoseconds. */
    tl_calendar calendar;
    const char *epoch_text; /* Part of the units that were parsed. */
} tl_cf_time;

/* Either may be NULL. False unless they are a unit of one length since a date of that calendar.
 * So leap seconds, and months outside the 360-day calendar, are not understood. */
bool tl_cf_time_parse(const char *units, const char *calendar, tl_cf_time *out);

/* Whether their instants can be compared. The mixed and the Gregorian calendar share theirs, but
 * give them other dates before TL_GREGORIAN_REFORM. */
bool tl_calendars_match(tl_calendar a, tl_calendar b);
#define TL_GREGORIAN_REFORM ((tl_instant)(-141427) * 86400 * 1000000000)

/* A fraction is resolved as xarray does it: to nanoseconds where NumPy's times reach, and to
 * microseconds elsewhere. False if the value is not finite, or is beyond any use. */
bool tl_cf_instant(const tl_cf_time *time, double value, tl_instant *out);

/* The longest of days, hours and so on that is no longer than `most` and divides `span`. */
int64_t tl_cf_unit_dividing(tl_instant span, int64_t most);

/* The attribute "units", for a unit from that function. */
const char *tl_cf_time_units(tl_arena *arena, const tl_cf_time *time);

/* The greatest common divisor. */
tl_instant tl_common_span(tl_instant a, tl_instant b);

#endif
