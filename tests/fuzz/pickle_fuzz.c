/* The pickles of torch.save and of distributed checkpoints, and the files around them. */
#include "fuzz.h"

const struct fuzzer fuzzer = {fuzz_use_checkpoint};
