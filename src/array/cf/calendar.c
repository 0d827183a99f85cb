/* Parses units of time, and counts days in each calendar. */
#include "array/cf/calendar.h"

#include <math.h>
#include <strings.h>

#include "platform/checked.h"
#include "json/json.h"

#define SECOND INT64_C(1000000000)
#define DAY (86400 * SECOND)

/* The first name of each is the one that is written. Any may have an "s" after it. */
static const struct unit {
    int64_t length;
    const char *const *names;
} units[] = {
    {.length = DAY, .names = TL_NAMES("day", "d")},
    {.length = 3600 * SECOND, .names = TL_NAMES("hour", "hr", "h")},
    {.length = 60 * SECOND, .names = TL_NAMES("minute", "min")},
    {.length = SECOND, .names = TL_NAMES("second", "sec", "s")},
    {.length = 1000000, .names = TL_NAMES("millisecond", "millisec", "msec", "ms")},
    {.length = 1000, .names = TL_NAMES("microsecond", "microsec", "usec", "us")},
    {.length = 1, .names = TL_NAMES("nanosecond", "nsec", "ns")},
};

static const char *const *const calendars[] = {
    [TL_MIXED_CALENDAR] = TL_NAMES("standard", "gregorian"),
    [TL_GREGORIAN_CALENDAR] = TL_NAMES("proleptic_gregorian"),
    [TL_JULIAN_CALENDAR] = TL_NAMES("julian"),
    [TL_365_DAY_CALENDAR] = TL_NAMES("noleap", "365_day"),
    [TL_366_DAY_CALENDAR] = TL_NAMES("all_leap", "366_day"),
    [TL_360_DAY_CALENDAR] = TL_NAMES("360_day"),
    [TL_ATOMIC_CALENDAR] = TL_NAMES("tai"),
};

static void skip_spaces(const char **at)
{
    *at += strspn(*at, " \t");
}

/* Takes the next word if it is one of these, in any case and perhaps in the plural. */
static bool take_word(const char **at, const char *const *names)
{
    skip_spaces(at);
    const size_t length = strcspn(*at, " \t");
    for (; *names; names++) {
        const size_t own = strlen(*names);
        if (strncasecmp(*at, *names, own) != 0) continue;
        if (length != own && (length != own + 1 || ((*at)[own] | 32) != 's')) continue;
        *at += length;
        skip_spaces(at);
        return true;
    }
    return false;
}

static bool take_char(const char **at, char c)
{
    const bool found = **at == c;
    *at += found;
    return found;
}

/* Returns how many digits it took. */
static int take_number(const char **at, int most_digits, int64_t *out)
{
    int count = 0;
    for (*out = 0; count < most_digits && **at >= '0' && **at <= '9'; count++)
        *out = *out * 10 + (*(*at)++ - '0');
    return count;
}

static int64_t take_unit(const char **at, tl_calendar calendar)
{
    for (size_t i = 0; i < TL_COUNT(units); i++)
        if (take_word(at, units[i].names)) return units[i].length;
    if (take_word(at, TL_NAMES("week"))) return 7 * DAY;
    if (calendar == TL_360_DAY_CALENDAR && take_word(at, TL_NAMES("month"))) return 30 * DAY;
    if (calendar == TL_365_DAY_CALENDAR && take_word(at, TL_NAMES("common_year"))) return 365 * DAY;
    return 0;
}

/* From the start of the year 0. The mixed calendar has been resolved into one of its two. */
static int64_t days_before_year(tl_calendar calendar, int64_t year)
{
    if (calendar == TL_360_DAY_CALENDAR) return 360 * year;
    if (calendar == TL_365_DAY_CALENDAR) return 365 * year;
    if (calendar == TL_366_DAY_CALENDAR) return 366 * year;
    const int64_t julian = 365 * year + tl_ceil_div(year, 4);
    /* The year 0 of the Julian calendar starts two days earlier. */
    return calendar == TL_JULIAN_CALENDAR
               ? julian - 2
               : julian - tl_ceil_div(year, 100) + tl_ceil_div(year, 400);
}

static int64_t days_in_month(tl_calendar calendar, int64_t year, int64_t month)
{
    static const int usual[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    if (calendar == TL_360_DAY_CALENDAR) return 30;
    const bool is_leap =
        days_before_year(calendar, year + 1) - days_before_year(calendar, year) == 366;
    return usual[month - 1] + (month == 2 && is_leap);
}

static bool count_days(tl_calendar calendar, int64_t year, int64_t month, int64_t day, int64_t *out)
{
    const bool is_historical = calendar == TL_MIXED_CALENDAR || calendar == TL_JULIAN_CALENDAR;
    const int64_t date = (year * 100 + month) * 100 + day;
    if (month < 1 || month > 12 || (is_historical && !year)) return false;
    if (is_historical && year < 0) year++;
    const int64_t start = days_before_year(is_historical ? TL_GREGORIAN_CALENDAR : calendar, 1970);
    if (calendar == TL_MIXED_CALENDAR) {
        if (date > 15821004 && date < 15821015) return false;
        calendar = date < 15821015 ? TL_JULIAN_CALENDAR : TL_GREGORIAN_CALENDAR;
    }
    *out = days_before_year(calendar, year) - start + day - 1;
    for (int64_t before = 1; before < month; before++)
        *out += days_in_month(calendar, year, before);
    return day >= 1 && day <= days_in_month(calendar, year, month);
}

static bool take_date(const char **at, tl_calendar calendar, int64_t *days)
{
    int64_t year, month = 1, day = 1;
    const bool is_negative = take_char(at, '-');
    const int digits = take_number(at, 8, &year);
    if (digits == 8) return count_days(calendar, year / 10000, year / 100 % 100, year % 100, days);
    if (!digits || (take_char(at, '-') && !take_number(at, 2, &month)) ||
        (take_char(at, '-') && !take_number(at, 2, &day)))
        return false;
    return count_days(calendar, is_negative ? -year : year, month, day, days);
}

/* Hours, then perhaps minutes, seconds and a fraction. With none of them it is 0. */
static bool take_clock(const char **at, int64_t *out)
{
    int64_t hours, minutes = 0, seconds = 0, fraction = 0;
    *out = 0;
    if (!take_number(at, 2, &hours)) return true;
    take_char(at, ':');
    take_number(at, 2, &minutes);
    take_char(at, ':');
    take_number(at, 2, &seconds);
    if (take_char(at, '.'))
        for (int digits = take_number(at, 9, &fraction); digits < 9; digits++) fraction *= 10;
    *at += strspn(*at, "0");
    *out = ((hours * 60 + minutes) * 60 + seconds) * SECOND + fraction;
    return hours < 24 && minutes < 60 && seconds < 60;
}

static bool parse_epoch(const char *at, tl_calendar calendar, tl_instant *out)
{
    int64_t days, clock, zone = 0;
    if (!take_date(&at, calendar, &days)) return false;
    if (!take_char(&at, 'T')) skip_spaces(&at);
    if (!take_clock(&at, &clock)) return false;
    take_word(&at, TL_NAMES("Z", "UTC", "GMT"));
    const bool is_west = take_char(&at, '-'), is_signed = is_west || take_char(&at, '+');
    /* Readers disagree on an offset without a sign, unless it is 0. */
    if (!take_clock(&at, &zone) || (zone && !is_signed)) return false;
    skip_spaces(&at);
    *out = (tl_instant)days * DAY + clock + (is_west ? zone : -zone);
    return !*at;
}

bool tl_cf_time_parse(const char *text, const char *calendar, tl_cf_time *out)
{
    size_t found = 0;
    while (calendar && found < TL_COUNT(calendars) && !take_word(&calendar, calendars[found]))
        found++;
    if (!text || found == TL_COUNT(calendars) || (calendar && *calendar)) return false;
    *out = (tl_cf_time){.calendar = (tl_calendar)found};
    out->unit = take_unit(&text, out->calendar);
    if (!out->unit || !take_word(&text, TL_NAMES("since"))) return false;
    out->epoch_text = text;
    return parse_epoch(text, out->calendar, &out->epoch);
}

bool tl_calendars_match(tl_calendar a, tl_calendar b)
{
    return a == b || (a <= TL_GREGORIAN_CALENDAR && b <= TL_GREGORIAN_CALENDAR);
}

static bool fits_numpy(tl_instant instant)
{
    return instant > INT64_MIN && instant <= INT64_MAX;
}

/* x / 2^bits, to the nearest, and of two to the even one. */
static tl_instant shift_rounding(tl_instant x, int bits)
{
    return (x + ((tl_instant)1 << (bits - 1)) - 1 + (x >> bits & 1)) >> bits;
}

/* The product, times 2^*shift, for a value that has a fraction. It has 64 significant bits, as in
 * cftime on x86-64, so that a file gives the same times on every machine. */
static tl_instant extended_product(double value, int64_t factor, int *shift)
{
    int exponent;
    const tl_instant exact = (tl_instant)(int64_t)(frexp(value, &exponent) * 0x1p53) * factor;
    *shift = (int)tl_min(53 - exponent, 120);
    const uint64_t high = (uint64_t)((exact < 0 ? -exact : exact) >> 64);
    if (!high) return exact;
    const int spare = 64 - __builtin_clzll(high);
    return shift_rounding(exact, spare) * ((tl_instant)1 << spare);
}

bool tl_cf_instant(const tl_cf_time *time, double value, tl_instant *out)
{
    if (!(fabs(value) < 0x1p63)) return false;
    const double product = value * (double)time->unit;
    *out = time->epoch + (tl_instant)value * time->unit;
    if (value == trunc(value)) return true;
    *out = time->epoch + (tl_instant)product;
    if (time->unit == 1 || (time->calendar <= TL_GREGORIAN_CALENDAR && fits_numpy(time->epoch) &&
                            fits_numpy(*out) && fabs(product) < 0x1p63))
        return true;
    int shift;
    const tl_instant scaled = extended_product(value, time->unit / 1000, &shift);
    tl_instant microseconds = shift_rounding(scaled, shift);
    /* Next to a whole second it is rounded towards that. */
    const tl_instant past = (microseconds % 1000000 + 1000000) % 1000000;
    if (time->unit >= SECOND && (past == 1 || past == 999999))
        microseconds = past == 1 ? scaled >> shift : -(-scaled >> shift);
    *out = time->epoch + microseconds * 1000;
    return true;
}

int64_t tl_cf_unit_dividing(tl_instant span, int64_t most)
{
    const struct unit *unit = units;
    while (unit->length > most || span % unit->length) unit++;
    return unit->length;
}

const char *tl_cf_time_units(tl_arena *arena, const tl_cf_time *time)
{
    const struct unit *unit = units;
    while (unit->length > time->unit) unit++;
    return tl_arena_printf(arena, "%ss since %s", unit->names[0], time->epoch_text);
}

tl_instant tl_common_span(tl_instant a, tl_instant b)
{
    while (a) {
        const tl_instant rest = b % a;
        b = a;
        a = rest;
    }
    return b < 0 ? -b : b;
}
