/* Stands in for libFuzzer: runs the inputs that the command line names. */
#include <stdio.h>
#include <stdlib.h>

#include "fuzz.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        fprintf(stderr, "%s\n", argv[i]);
        FILE *file = fopen(argv[i], "rb");
        REQUIRE(file && fseek(file, 0, SEEK_END) == 0);
        const size_t size = (size_t)ftell(file);
        rewind(file);
        uint8_t *data = malloc(size ? size : 1);
        REQUIRE(data && fread(data, 1, size, file) == size && fclose(file) == 0);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    return argc < 2;
}
