/* Keeps the findings about a place, and says what follows from them. */
#include <stdarg.h>
#include <stdio.h>

#include "kv/commit.h"
#include "ops/doctor/doctor.h"

static const struct fact_kind {
    const char *name;
    bool needs_writes, is_figure;
} kinds[TL_FACT_COUNT] = {
    [TL_FACT_CREDENTIALS] = {.name = "credentials"},
    [TL_FACT_EXISTS] = {.name = "exists"},
    [TL_FACT_LISTING] = {.name = "listing"},
    [TL_FACT_READING] = {.name = "reading"},
    [TL_FACT_RANGES] = {.name = "ranges"},
    [TL_FACT_SUFFIX_RANGES] = {.name = "suffix_ranges"},
    [TL_FACT_WRITING] = {.name = "writing", .needs_writes = true},
    [TL_FACT_CONDITIONAL_CREATE] = {.name = "conditional_create", .needs_writes = true},
    [TL_FACT_CONDITIONAL_REPLACE] = {.name = "conditional_replace", .needs_writes = true},
    [TL_FACT_CONDITIONAL_DELETE] = {.name = "conditional_delete", .needs_writes = true},
    [TL_FACT_LOCKS] = {.name = "locks", .needs_writes = true},
    [TL_FACT_SHARED_LOCKS] = {.name = "shared_locks"},
    [TL_FACT_LINKS] = {.name = "links", .needs_writes = true},
    [TL_FACT_FILE_RENAMES] = {.name = "file_renames", .needs_writes = true},
    [TL_FACT_FOLDER_RENAMES] = {.name = "folder_renames", .needs_writes = true},
    [TL_FACT_LATENCY] = {.name = "latency", .is_figure = true},
    [TL_FACT_READ_THROUGHPUT] = {.name = "read_throughput", .is_figure = true},
    [TL_FACT_WRITE_THROUGHPUT] = {.name = "write_throughput",
                                  .needs_writes = true,
                                  .is_figure = true},
};

static const char NEEDS_WRITES[] = "Only tried with \"write\"";

void tl_exam_note(tl_exam *exam, tl_fact fact, tl_answer answer, const char *format, ...)
{
    tl_finding *finding = &exam->findings[fact];
    va_list arguments;
    va_start(arguments, format);
    finding->answer = answer;
    vsnprintf(finding->detail, sizeof finding->detail, format, arguments);
    va_end(arguments);
}

typedef struct verdict {
    tl_answer answer;
    const char *detail;
} verdict;

static verdict yes(const char *detail)
{
    return (verdict){.answer = TL_ANSWER_YES, .detail = detail};
}

static verdict no(const char *detail)
{
    return (verdict){.answer = TL_ANSWER_NO, .detail = detail};
}

static verdict unknown(const char *detail)
{
    return (verdict){.answer = TL_ANSWER_UNKNOWN, .detail = detail};
}

/* Whether all the facts from `first` to `last` hold, of those that apply. */
static tl_answer all_of(const tl_exam *exam, tl_fact first, tl_fact last)
{
    tl_answer all = TL_ANSWER_YES;
    for (tl_fact fact = first; fact <= last; fact++) {
        const tl_answer answer = exam->findings[fact].answer;
        if (answer == TL_ANSWER_NO) return answer;
        if (answer != TL_ANSWER_YES && answer != TL_ANSWER_OMITTED) all = TL_ANSWER_UNKNOWN;
    }
    return all;
}

/* `open` is the detail where the trials that it rests on were not made. */
static verdict judge_writers(const tl_exam *exam, const char *open, tl_arena *arena)
{
    const tl_answer writes = all_of(exam, TL_FACT_CONDITIONAL_CREATE, TL_FACT_CONDITIONAL_REPLACE),
                    deletions = exam->findings[TL_FACT_CONDITIONAL_DELETE].answer;
    if (exam->findings[TL_FACT_WRITING].answer == TL_ANSWER_NO)
        return no("Nothing can be written here");
    if (exam->unsafe_setting) return no(exam->unsafe_setting);
    if (writes == TL_ANSWER_NO && exam->fallback) return no(exam->fallback);
    if (writes == TL_ANSWER_NO || (deletions == TL_ANSWER_NO && !exam->fallback))
        return no("Changes that need a condition may fail, or undo another writer's unnoticed. Use "
                  "one writer at a time, or give each whole chunks or shards of its own");
    if (writes != TL_ANSWER_YES || deletions < TL_ANSWER_NO) return unknown(open);
    const char *caveat =
        deletions == TL_ANSWER_NO
            ? "A chunk that comes to hold only the fill value is stored, not deleted"
            : exam->writers_caveat;
    return yes(tl_arena_printf(arena, "Writes to parts of one chunk lose nothing%s%s",
                               caveat ? ". " : "", caveat ? caveat : ""));
}

static verdict judge_commits(const tl_exam *exam, verdict writers, const char *open,
                             tl_arena *arena)
{
    const tl_answer locks = all_of(exam, TL_FACT_LOCKS, TL_FACT_LOCKS),
                    names = all_of(exam, TL_FACT_LINKS, TL_FACT_FILE_RENAMES);
    if (exam->findings[TL_FACT_WRITING].answer == TL_ANSWER_NO) return writers;
    if (exam->findings[TL_FACT_FILE_RENAMES].answer == TL_ANSWER_NO)
        return no("Not even one key can be replaced atomically");
    if (!exam->store->kv->ops->begin_commit || locks == TL_ANSWER_NO || names == TL_ANSWER_NO)
        return no(tl_arena_printf(
            arena, "Only single keys change atomically. For more, %s%s", tl_atomic_store_advice,
            writers.answer == TL_ANSWER_NO ? ", with one writer at a time" : ""));
    if (locks != TL_ANSWER_YES || names != TL_ANSWER_YES ||
        exam->findings[TL_FACT_WRITING].answer != TL_ANSWER_YES)
        return unknown(open);
    return yes("An atomic transaction changes all of its keys or none");
}

static verdict judge_shards(const tl_exam *exam)
{
    const tl_answer suffixes = exam->findings[TL_FACT_SUFFIX_RANGES].answer;
    switch (exam->findings[TL_FACT_RANGES].answer) {
    case TL_ANSWER_NO:
        return no("No part of a shard or a file comes alone. Use small chunks without shards, or "
                  "a server that takes ranges");
    case TL_ANSWER_YES:
        return yes(suffixes == TL_ANSWER_NO
                       ? "A chunk is read without the rest of its shard, but finding the shard's "
                         "index costs more"
                       : "A chunk is read without the rest of its shard");
    case TL_ANSWER_OMITTED: return unknown("The store does not tell what a range costs");
    default: return unknown("It depends on ranges");
    }
}

static void add(tl_arena *arena, tl_json *to, const char *name, verdict v, const double *figure)
{
    tl_json *entry = tl_json_object(arena);
    tl_json_set(arena, entry, "value",
                v.answer < TL_ANSWER_NO ? &tl_json_null
                : figure                ? tl_json_double(arena, *figure)
                                        : tl_json_bool(v.answer == TL_ANSWER_YES));
    tl_json_set_str(arena, entry, "detail", v.detail);
    tl_json_set(arena, to, name, entry);
}

void tl_exam_report(const tl_exam *exam, bool writes, const char *untried, tl_arena *arena,
                    tl_json *report)
{
    tl_json *facts = tl_json_object(arena), *conclusions = tl_json_object(arena);
    for (tl_fact fact = 0; fact < TL_FACT_COUNT; fact++) {
        const tl_finding *finding = &exam->findings[fact];
        const bool needs_writes = kinds[fact].needs_writes;
        verdict v = {.answer = finding->answer, .detail = finding->detail};
        if (v.answer == TL_ANSWER_UNTRIED)
            v.detail = needs_writes && !writes ? NEEDS_WRITES : untried;
        if (v.answer == TL_ANSWER_UNTRIED && needs_writes && exam->read_only) continue;
        if (v.answer != TL_ANSWER_OMITTED)
            add(arena, facts, kinds[fact].name, v, kinds[fact].is_figure ? &finding->figure : NULL);
    }
    const char *open = writes ? "The trials that it depends on could not be made" : NEEDS_WRITES;
    const verdict writers = judge_writers(exam, open, arena);
    add(arena, conclusions, "several_writers", writers, NULL);
    add(arena, conclusions, "atomic_commits", judge_commits(exam, writers, open, arena), NULL);
    add(arena, conclusions, "cheap_sharded_reads", judge_shards(exam), NULL);
    tl_json_set(arena, report, "facts", facts);
    tl_json_set(arena, report, "conclusions", conclusions);
}
