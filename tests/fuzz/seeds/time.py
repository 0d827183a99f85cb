"""Each way to write CF's units of time: the units, the calendar and a value, one a line."""


def seeds(folder):
    yield b"days since 1850-01-01\nnoleap\n0.5"
    yield b"Hours since 1-1-1 00:00:0.0\ngregorian\n17522904"
    yield b"seconds since 1992-10-8T15:15:42.5 -6:00\nproleptic_gregorian\n-1e9"
    yield b"months since 19600101 UTC\n360_day\n0.3333333333333333"
    yield b"ns since -4713-01-01 12:00:00.000000001Z\njulian\n9e18"
    yield b"common_years since 9999999-12-31\n365_day\n4503599627370495.5"
