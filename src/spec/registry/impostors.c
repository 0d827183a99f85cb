/* Tells the files that users mistake for others. */
#include <strings.h>

#include "formats/file.h"
#include "spec/spec.h"

const char *tl_impostor(tl_bytes head)
{
    static const struct {
        const char *start, *what;
    } known[] = {
        {"version https://git-lfs",
         "It is a Git LFS pointer, not the file itself; run `git lfs pull`"},
        {"PK\3\4", "It is a ZIP archive"},
        {"GGUF", "It is a GGUF file"},
        {"\x89HDF", "It is an HDF5 file, not safetensors"},
        {"<!DOCTYPE", "It is a web page, not the file itself; download that again"},
        {"<!doctype", "It is a web page, not the file itself; download that again"},
        {"<html", "It is a web page, not the file itself; download that again"},
    };
    for (size_t i = 0; i < TL_COUNT(known); i++)
        if (tl_bytes_have(head, 0, known[i].start, (int64_t)strlen(known[i].start)))
            return known[i].what;
    if (head.size > 2 && head.data[0] == '\x80' && head.data[1] >= 2 && head.data[1] <= 5)
        return "It is a pickle. Pickles can run code, and only the data in PyTorch's are read";
    if (head.size > 8 && tl_all_equal(head.data, head.size, "", 1))
        return "It starts with zeros, as after an incomplete download";
    return NULL;
}

bool tl_is_other_picture_name(const char *path)
{
    const char *suffix = strrchr(path, '.');
    for (const char *const *other =
             TL_NAMES(".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".gif", ".bmp", ".svg", ".pdf");
         suffix && *other; other++)
        if (strcasecmp(suffix, *other) == 0) return true;
    return false;
}
