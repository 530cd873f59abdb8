/* In check mode the inlined look-up takes every range that lies in a live block, and no other. */
#include <shmem.h>

#include "check.h"

/* Tries the short ranges around both ends of the `size` bytes at `block`, of which `live` may be used. */
static void probe(char *block, long size, long live)
{
    char *remote = NULL;
    for (long offset = -8; offset < size + 60; offset += offset < 140 || offset > size - 140 ? 1 : 4093)
        for (long bytes = 1; bytes <= 4096; bytes += bytes < 20 ? 1 : bytes) {
            const int inside = offset >= 0 && offset + bytes <= live;
            CHECK(oxshmem_find(SHMEM_CTX_DEFAULT, block + offset, bytes, 1, 1, 0, &remote) == inside);
            if ((bytes == 4 || bytes == 8) && offset % bytes == 0)
                CHECK(oxshmem_find_word(SHMEM_CTX_DEFAULT, block + offset, bytes, 1, &remote) == inside);
            CHECK(!inside || remote == shmem_ptr(block + offset, 1));
        }
}

int main(void)
{
    static const long sizes[] = {1, 8, 20, 64, 65, 128, 4097, 65535, 65536, 200001};
    shmem_init();
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const long size = sizes[i], less = (size + 1) / 2;
        char *block = shmem_malloc(size);
        CHECK(shmem_malloc(8) != NULL);
        probe(block, size, size);
        CHECK(shmem_realloc(block, less) == block);
        probe(block, size, less);
        shmem_free(block);
        probe(block, less, 0);
    }
    return 0;
}
