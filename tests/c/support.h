/* What every test shares: its surroundings, checks of outcomes, and seeded random numbers. */
#ifndef TL_TESTS_SUPPORT_H
#define TL_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "dtype/dtype.h"
#include "platform/checked.h"
#include "tensorlith/tensorlith.h"
#include "json/json.h"

/* Each test starts with the same seed, an empty arena and an empty folder. `variant` lets one
 * function serve as several tests. */
typedef struct test_case {
    void (*run)(void);
    const char *variant;
} test_case;
void run_test_case(void **state);

#define NAMED_TEST(name, function, variant)                                                        \
    {                                                                                              \
        name, run_test_case, NULL, NULL, &(test_case)                                              \
        {                                                                                          \
            function, variant                                                                      \
        }                                                                                          \
    }
#define TEST(function) NAMED_TEST(#function, function, NULL)
#define TEST_WITH(function, variant) NAMED_TEST(#function " " #variant, function, variant)

extern tl_arena test_arena;
extern tl_error test_error;
extern const char *test_folder, *test_variant;

/* Pass ERR to the call. Like all of cmocka's checks, these are for the main thread only. */
#define ERR (&test_error)
#define EXPECT(code, call) expect_code(code, call, __FILE__, __LINE__)
#define OK(call) EXPECT(TL_OK, call)
void expect_code(tl_code expected, tl_code actual, const char *file, int line);

/* Requires the last error's message to contain `part`. */
void expect_message(const char *part);

/* These last until the test ends. `text` turns ' into ", which keeps JSON readable. */
const char *text(const char *format, ...) TL_PRINTF(1);
void *zeroed(int64_t size);
void *random_bytes(int64_t size);

/* From `low` to `high`, both included. */
int64_t random_in(int64_t low, int64_t high);

/* Files at any depth of the test's folder whose names end in `suffix`. */
int count_files(const char *suffix);

/* Removes a file or a whole folder from the test's folder. */
void remove_files(const char *name);

/* Creates the file if need be, and sets its size. */
void set_file_size(const char *name, int64_t size);

/* Waits until files written so far are old enough to be cached and mapped. */
void let_files_settle(void);

/* The numeric types in turn, then NULL. */
static inline const tl_dtype *number_type_at(size_t index)
{
    const tl_dtype *type = tl_dtype_at(index);
    return type && type->kind <= TL_KIND_COMPLEX ? type : NULL;
}

/* Skips the test under qemu and the thread sanitizer, which abort when the child of a fork starts
 * a thread. */
void need_threads_after_fork(void);

#endif
