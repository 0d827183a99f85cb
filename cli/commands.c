/* Every command, option and exit status. */
#include <tensorlith/copy.h>

#include "cli.h"

#define OPTIONS(...) ((const option[]){__VA_ARGS__, {0}})
#define EXAMPLES(...) ((const example[]){__VA_ARGS__, {0}})

#define SELECT                                                                                     \
    {"select", TEXT, "PART",                                                                       \
     "Only this part: 'z=100:200,c=0' by label, or '100:200,:,0' by position", .letter = 's'}

#define SAFE                                                                                       \
    {"safe", FLAG, NULL,                                                                           \
     "For files from strangers: refuse compression, and references to other places"}

#define CONCAT                                                                                     \
    {"concat", TEXT, "DIMENSION",                                                                  \
     "Join many files along it: the source is a pattern, or several paths", .is_own = true},       \
        {"variable", TEXT, "NAME", "Only this array of a group"},                                  \
        {"exclude", TEXT, "NAMES", "Members of a group to leave out, with commas between them"}

#define RAW {"raw", FLAG, NULL, "Take the stored numbers: no unpacking, and no missing values"}

#define MESSAGE                                                                                    \
    {"message", TEXT, "TEXT", "Names the new version in an Icechunk repository", .letter = 'm'}

#define LABELLING                                                                                  \
    {"at", TEXT, "VERSION", "The version to name; by default the newest"},                         \
        {"delete", FLAG, NULL, "Delete the name instead"}

/* Of a new array or pyramid. */
#define STORAGE                                                                                    \
    {"chunks", TEXT, "SHAPE", "Such as 64,64,64 or 64 or time=-1,y=32; -1 is a whole extent"},     \
        {"shards", TEXT, "SHAPE", "The same, in elements; or none"},                               \
        {"codec", TEXT, "NAME",                                                                    \
         "Such as zstd, gzip:6, blosc:lz4:5, compressed_segmentation, none or keep",               \
         "zstd gzip blosc lz4 bzip2 xz compressed_segmentation jpeg png none keep"},               \
        {"memory", TEXT, "SIZE", "The budget for buffers, such as 512M or 2G"},                    \
        {"overwrite", FLAG, NULL, "Replace an array or a group that is at the target"}, MESSAGE

const char about_arrays[] = "An array or a group is a path, a URL such as s3://bucket/scan.zarr or "
                            "'a.zip|zip:b|zarr3', a JSON spec, or @FILE for a spec in a file.";

const option common_options[] = {
    {"json", FLAG, NULL, "Give the result, or the error, as JSON", .is_own = true},
    {"quiet", FLAG, NULL, "Show no progress, and no summary of work that went well", .letter = 'q',
     .is_own = true},
    {"context", TEXT, "JSON", "Resources such as limits and credentials, as JSON or @FILE",
     .is_own = true},
    {"cache", TEXT, "FOLDER", "Keep what is read from remote stores there, for later runs",
     .is_own = true},
    {"allow", TEXT, "PLACE", "Also follow references in files to this folder or URL",
     .is_own = true},
    {"help", FLAG, NULL, "Describe the command", .letter = 'h', .is_own = true},
    {0}};

const outcome outcomes[] = {
    {0, "Success"},
    {FAILED, "A failure that has no status of its own"},
    {MISUSED, "The command line is wrong"},
    {MISSING, "An array, a group or a file does not exist"},
    {EXISTS, "The target exists"},
    {DAMAGED, "verify found damage or a change, or another command met a wrong checksum"},
    {DIFFERENT, "diff found a difference"},
    {DENIED, "Permission was denied"},
    {UNAVAILABLE, "A server was out of reach, or another writer came between; try again"},
    {EXHAUSTED, "Memory or disk space ran out"},
    {130, "Interrupted by Ctrl-C"},
    {141, "The pipe that took the output was closed"},
    {143, "Interrupted by SIGTERM"},
    {0}};

static char copy_formats[256], pyramid_formats[64] = "ome-0.5 ome-0.4";

static void add_choice(char *choices, size_t size, const char *choice)
{
    const size_t length = strlen(choices);
    snprintf(choices + length, size - length, "%s%s", length ? " " : "", choice);
}

void find_formats(void)
{
    const char *format;
    for (size_t i = 0; (format = tl_copy_format(i)); i++) {
        add_choice(copy_formats, sizeof copy_formats, format);
        if (strcmp(format, "precomputed") == 0 || strcmp(format, "n5") == 0)
            add_choice(pyramid_formats, sizeof pyramid_formats, format);
    }
}

const command commands[] = {
    {"info", "SOURCE", "Describe an array or a group",
     "Shows the type, shape, chunks, codecs and attributes, with the stored size and the "
     "compression ratio. Those two are left out for a remote array of many chunks, unless you ask.",
     OPTIONS({"stored", FLAG, NULL, "Measure the stored size at any cost; --no-stored never does"},
             CONCAT, SAFE),
     EXAMPLES({"scan.zarr", "A local array"}, {"--json s3://bucket/scan.n5/s0", "For a script"}),
     .of_one = tl_info_async, .print = print_info, .is_featured = true},
    {"ls", "SOURCE", "List a group as a tree",
     "Lists the arrays and subgroups at any depth, with their types, shapes and uncompressed "
     "sizes. A member that cannot be opened is listed with the reason.",
     OPTIONS({"depth", COUNT, "N", "The most levels to list", .letter = 'd'},
             {"stored", FLAG, NULL, "Also measure the stored sizes"}, CONCAT, SAFE),
     EXAMPLES({"climate.zarr", "The variables of a dataset"},
              {"model.safetensors", "The tensors of a model"},
              {"--stored plate.zarr", "What takes the room"}),
     .of_one = tl_ls_async, .print = print_ls, .is_featured = true},
    {"cat", "SOURCE", "Print values as text",
     "Prints a line for each row, and a comment before each plane. Floats read back exactly. A "
     "terminal gets the first 1000 values, and a file or a pipe all of them.",
     OPTIONS(SELECT, {"limit", COUNT, "N", "The most values to print", .letter = 'n'},
             {"separator", TEXT, "TEXT", "Between the values of a row; a tab by default"}, CONCAT,
             SAFE),
     EXAMPLES({"climate.zarr/tas --select lat=10,lon=20", "A time series"},
              {"table.npy --separator , > table.csv", "A table for a spreadsheet"}),
     .start = start_cat, .print = print_cat, .streams = true},
    {"show", "SOURCE", "Save a plane as a PNG",
     "Draws the plane of y and x, or of the last two dimensions, through the middle of the others. "
     "The contrast is automatic, labels get colours, and missing values are transparent. An "
     "OME-Zarr image gives the level that fits.",
     OPTIONS({"output", PATH, "FILE", "The picture, which may replace another PNG", .letter = 'o',
              .is_required = true, .is_own = true},
             SELECT, {"mode", CHOICE, "MODE", "How values become colours", "gray rgb labels"},
             {"range", TEXT, "LOW:HIGH", "The values of black and white"},
             {"size", COUNT, "N", "The most pixels along a side; 2048 by default"}, RAW, CONCAT,
             SAFE),
     EXAMPLES({"scan.zarr -o slice.png", "The middle plane"},
              {"scan.zarr -s x=300 --range 0:4095 -o side.png", "From the side"}),
     .start = start_show, .print = print_show, .is_featured = true},
    {"stats", "SOURCE", "Summarise values, overall or along dimensions",
     "Gives the count, extremes, mean, standard deviation and histogram of an array, or of each "
     "array of a group, in one pass and in bounded memory. NaN and missing values are left out, "
     "and packed numbers are unpacked.",
     OPTIONS(
         {"along", TEXT, "DIMS", "Reduce only these dimensions, by label or number: time,-1",
          .letter = 'a'},
         {"measures", TEXT, "NAMES", "Only some of count, min, max, mean, std and histogram",
          "count min max mean std histogram", .letter = 'm'},
         {"bins", COUNT, "N", "Of the histogram; at most so many without --range. 20 by default"},
         {"range", TEXT, "LOW:HIGH", "What the bins divide; by default they hold all values"},
         SELECT, RAW,
         {"output", PATH, "TARGET", "Write one measure as an array, or several as a group",
          .letter = 'o'},
         {"format", CHOICE, "NAME", "Of the output, if its name does not say", copy_formats},
         {"overwrite", FLAG, NULL, "Replace an array or a group that is at the output"},
         {"memory", TEXT, "SIZE", "The budget for buffers, such as 512M or 2G"}, CONCAT, SAFE),
     EXAMPLES({"scan.zarr", "The range and the histogram"},
              {"climate.zarr/tas --along lat,lon", "A line for each time"},
              {"scan.zarr -a z -m max -o top.zarr", "A maximum projection"}),
     .of_one = tl_stats_async, .print = print_stats},
    {"copy", "SOURCE TARGET", "Copy or convert an array or a group",
     "Copies between any formats and stores, in bounded memory. What the options leave open "
     "follows the source, and new Zarr v3 has checksums. An interrupted copy is no array, and the "
     "same command resumes it. A loss of values is an error, and a loss of metadata a warning.",
     OPTIONS({"format", CHOICE, "NAME", "Of the target, if its name does not say", copy_formats},
             SELECT,
             {"dtype", TEXT, "TYPE", "Convert to this type",
              "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 bfloat16 float16 float32 "
              "float64"},
             {"lossy", FLAG, NULL, "Allow rounding, clamping and lossy codecs"}, STORAGE,
             {"max-shard-size", TEXT, "SIZE", "Split a safetensors target into files, such as 5GB"},
             {"virtual", FLAG, NULL, "Into Icechunk: refer to the chunks of HDF5 or netCDF files"},
             {"temporary", PATH, "FOLDER", "For rechunking that does not fit in memory"}, CONCAT,
             SAFE),
     EXAMPLES(
         {"scan.n5/s0 scan.zarr --chunks 64 --shards 512", "N5 to sharded Zarr v3"},
         {"daily.zarr series.zarr --chunks time=-1,lat=16,lon=16 --memory 512M",
          "Time slices to time series"},
         {"'days/*.nc' year.zarr --concat time", "Many files as one dataset"},
         {"'days/*.nc' year.icechunk --concat time --virtual", "The same, without their bytes"},
         {"model.pt model.safetensors --dtype bfloat16", "Convert a checkpoint"},
         {"s3://bucket/scan.zarr part.npy --select z=100:200", "A part, as one file"}),
     .of_two = tl_copy_async, .print = print_copy, .is_featured = true, .is_long = true,
     .interrupted = "the copy is unfinished. Run the same command to finish it"},
    {"pyramid", "SOURCE TARGET", "Build a multiscale pyramid",
     "Writes the array and ever smaller versions of it, with their scales and translations, and "
     "reads the source once.",
     OPTIONS({"format", CHOICE, "NAME", "ome-0.5 by default", pyramid_formats},
             {"method", CHOICE, "NAME", "How values combine; by default mean, or mode for labels",
              "mean mode median min max stride"},
             {"labels", FLAG, NULL, "The array is a segmentation"},
             {"levels", COUNT, "N", "How many; by default until one chunk holds a level"},
             {"axes", TEXT, "NAMES", "The source's dimensions, such as zyx; by default its labels"},
             {"voxel-size", TEXT, "SIZES", "Such as 40nm,4nm,4nm; by default the source's units"},
             SELECT, STORAGE, CONCAT, SAFE),
     EXAMPLES({"scan.zarr scan.ome.zarr --axes zyx --voxel-size 40nm,4nm,4nm", "OME-Zarr 0.5"},
              {"cells.zarr cells.precomputed --labels", "A segmentation for Neuroglancer"}),
     .of_two = tl_pyramid_async, .print = print_pyramid, .is_long = true,
     .interrupted = "the pyramid is unfinished. Run the same command to start again"},
    {"serve", "SOURCE", "Serve an array, an image or a group to viewers",
     "Prints a URL, under which the source is read-only Zarr v3 until Ctrl-C. An image is OME-Zarr "
     "0.5, with smaller levels computed where they are not stored. Only this machine can connect, "
     "and only with the random token in the URL.",
     OPTIONS(
         {"port", COUNT, "N", "By default any that is free", .letter = 'p'},
         {"image", FLAG, NULL, "The source is an image; --no-image serves everything as it is"},
         {"axes", TEXT, "NAMES", "The image's dimensions, such as zyx; by default its labels"},
         {"voxel-size", TEXT, "SIZES", "Such as 40nm,4nm,4nm; by default the source's units"},
         {"labels", FLAG, NULL, "The image is a segmentation"},
         {"method", CHOICE, "NAME", "How values combine in smaller levels, as for a pyramid",
          "mean mode median min max stride"},
         {"levels", COUNT, "N", "How many; by default until one is small"},
         {"display", FLAG, NULL, "Give images a contrast, and a type that viewers can show"},
         SELECT,
         {"codec", TEXT, "NAME", "Compress the chunks, as for a slow tunnel", "zstd gzip blosc"},
         CONCAT, SAFE),
     EXAMPLES({"cells.ome.tif", "For Neuroglancer, napari or vizarr"},
              {"scan.h5 --variable raw --axes zyx --port 8000", "A dataset of an HDF5 file"}),
     .start = start_serve, .print = print_serve, .go_on = serve_until_signal},
    {"verify", "SOURCE", "Find damaged chunks",
     "Decodes every stored chunk, and lists the damaged ones with their regions. Once a manifest "
     "is recorded, it also finds keys that are missing, altered or added.",
     OPTIONS({"record", FLAG, NULL, "Store a manifest of keys and hashes, if nothing is damaged"},
             {"manifest", PATH, "FILE", "Keep the manifest there instead of with the data"}),
     EXAMPLES({"scan.zarr --record", "Before archiving"}, {"scan.zarr", "At any time after"}),
     .of_one = tl_verify_async, .print = print_verify, .verdict = "ok", .status_if_false = DAMAGED,
     .is_long = true},
    {"diff", "A B", "Compare the values of two arrays or groups",
     "Compares values, whatever the formats, chunks and types. NaN equals NaN, and numbers are "
     "also equal if |a - b| <= atol + rtol * |b|.",
     OPTIONS({"atol", NUMBER, "X", "The absolute tolerance; 0 by default"},
             {"rtol", NUMBER, "X", "The relative tolerance; 0 by default"},
             {"limit", COUNT, "N", "The most positions to list for each array; 10 by default",
              .letter = 'n'},
             CONCAT, SAFE),
     EXAMPLES({"scan.n5/s0 scan.zarr", "Check a conversion"},
              {"old.safetensors new.safetensors --rtol 1e-3", "Which weights changed"}),
     .of_two = tl_diff_async, .print = print_diff, .verdict = "equal", .status_if_false = DIFFERENT,
     .is_long = true},
    {"recover", "PATH", "Finish commits that a crash cut short",
     "Completes or undoes each atomic commit on local files whose process died, so that other Zarr "
     "tools see whole commits too, and removes the private files that dead processes left. It is "
     "safe to run at any time.",
     NULL, EXAMPLES({"climate.zarr", "After a power cut"}), .of_one = tl_recover_async,
     .print = print_recover},
    {"doctor", "PATH", "Find out what a folder, a bucket or a server offers",
     "Checks credentials, listing, ranges and speed, and with --write also conditional writes, "
     "locks, links and renames. It then says whether several writers are safe, commits atomic and "
     "sharded reads cheap. What it could not establish is unknown.",
     OPTIONS({"write", FLAG, NULL, "Also try writes, on keys that are deleted again"},
             {"timeout", NUMBER, "SECONDS", "For each check; 10 by default"}),
     EXAMPLES({"s3://bucket/results --write", "Before many jobs write there"},
              {"scratch/results", "A folder or a mount, without writing"}),
     .of_one = tl_doctor_async, .print = print_doctor},
    {"log", "PLACE", "List the versions of a repository or a database",
     "Lists the versions of an Icechunk repository or an OCDBT database, newest first. A URL such "
     "as 'PLACE|icechunk:@SNAPSHOT' or 'PLACE|ocdbt:@v3' opens one of them.",
     OPTIONS({"limit", COUNT, "N", "The most versions to list", .letter = 'n'}),
     EXAMPLES({"s3://bucket/climate.icechunk -n 5", "The latest five"},
              {"runs.ocdbt --json", "With a URL for each"}),
     .of_one = tl_history_log_async, .print = print_log},
    {"changes", "PLACE [SINCE]", "List what differs between two versions",
     "Counts the chunks that each array has gained, replaced or lost since a version, or in the "
     "newest one, and reads none of them. To compare values, give diff the URLs of two versions.",
     OPTIONS({"until", TEXT, "VERSION", "Compare with this one instead of the newest"}),
     EXAMPLES({"climate.icechunk", "What the last commit did"},
              {"runs.ocdbt v3 --until v5", "Between two versions"}),
     .of_two = tl_history_changes_async, .print = print_changes, .takes_name = true},
    {"restore", "PLACE VERSION", "Make an old version the newest",
     "Commits what a repository or a database, or one array or group in it, held in that version. "
     "No chunk is copied, and the versions between stay in the log. It fails if another writer "
     "commits meanwhile.",
     OPTIONS(MESSAGE, {"expect", TEXT, "VERSION", "Fail unless this is still the newest"}),
     EXAMPLES({"climate.icechunk published", "Back to a tag"},
              {"runs.ocdbt/loss v3", "Only one array"}),
     .of_two = tl_history_restore_async, .print = print_restore, .takes_name = true},
    {"tag", "PLACE [NAME]", "List, make or delete the tags of a repository",
     "A tag names one version of an Icechunk repository for good, and 'PLACE|icechunk:@tag.NAME' "
     "opens it. The name of a deleted tag cannot be used again.",
     OPTIONS(LABELLING),
     EXAMPLES({"climate.icechunk published", "Name the newest version"},
              {"climate.icechunk", "List the tags"}),
     .of_two = tl_history_tag_async, .print = print_labels, .takes_name = true},
    {"branch", "PLACE [NAME]", "List, make or delete the branches of a repository",
     "A branch of an Icechunk repository has commits of its own, which go through "
     "'PLACE|icechunk:@branch.NAME'.",
     OPTIONS(LABELLING),
     EXAMPLES({"climate.icechunk trial --at published", "Start one at a tag"},
              {"climate.icechunk trial --delete", "Delete it"}),
     .of_two = tl_history_branch_async, .print = print_labels, .takes_name = true},
    {"gc", "DATABASE", "Free the space of old OCDBT versions",
     "Forgets old versions, and deletes the files that nothing refers to any more. Others may read "
     "and write meanwhile, so long as no single operation outlasts the grace period.",
     OPTIONS({"keep", COUNT, "N", "How many of the newest versions stay", .is_required = true},
             {"grace", NUMBER, "SECONDS", "Younger files and versions stay; 3600 by default"},
             {"compact", FLAG, NULL,
              "Move live values out of files that are mostly dead; on unless --no-compact"},
             {"check-parents", FLAG, NULL,
              "Keep what databases above use; on unless --no-check-parents"},
             {"dry-run", FLAG, NULL, "Only report what would be deleted"}),
     EXAMPLES({"checkpoints --keep 3 --dry-run", "See what would go"},
              {"checkpoints --keep 3", "Free it"}),
     .of_one = tl_ocdbt_gc_async, .print = print_gc, .is_long = true},
    {"refs", "SOURCE", "Describe files as Kerchunk references",
     "Prints references through which tensorlith, or zarr-python with fsspec, reads HDF5, netCDF, "
     "TIFF or safetensors files as Zarr, without a copy. A large archive then opens in one "
     "request.",
     OPTIONS({"url", TEXT, "URL", "Where readers will find the folder of the files"}, CONCAT),
     EXAMPLES({"model.safetensors > model.json", "For fsspec's reference file system"},
              {"'days/*.nc' --concat time > days/all.json", "Many files as one dataset"}),
     .of_one = tl_refs_async},
    {"completion", "SHELL", "Print the completions for bash, zsh or fish",
     "Installing tensorlith installs them too. This is for a shell that does not look there.", NULL,
     EXAMPLES({"bash > ~/.local/share/bash-completion/completions/tensorlith", "For bash"},
              {"fish > ~/.config/fish/completions/tensorlith.fish", "For fish"}),
     .run = run_completion, .choices = "bash zsh fish"},
    {"manual", "", "Print the man page", "Prints the help of every command, in the format of man.",
     NULL, EXAMPLES({"| man -l -", "Read it without installing it"}), .run = run_manual},
    {"help", "[COMMAND]", "Describe a command", "Shows its options, and examples.", NULL,
     EXAMPLES({"copy", "The same as copy --help"}), .run = run_help},
    {0}};

const option *option_at(const command *c, int index)
{
    const option *o = c->options;
    for (; o && o->name; o++)
        if (!index--) return o;
    for (o = common_options; o->name; o++)
        if ((!c->run || o->letter == 'h') && !index--) return o;
    return NULL;
}
