/* GGUF files: their metadata, their tables and their blocks. */
#include "fuzz.h"

const struct fuzzer fuzzer = {fuzz_use_checkpoint};
