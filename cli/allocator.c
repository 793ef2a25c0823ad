/* What the program needs when jemalloc is built into it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Huge pages would add megabytes to every agent. */
const char *malloc_conf = "thp:never";

/* Our malloc comes ahead of one in LD_PRELOAD. But mimalloc there would also replace these, which
 * jemalloc lacks, and free() would then be given its memory. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
char *strndup(const char *text, size_t most) {
    size_t length = strnlen(text, most);
    char *copy = calloc(length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

char *strdup(const char *text) {
    return strndup(text, strlen(text));
}

void *reallocarray(void *memory, size_t count, size_t size) {
    size_t bytes;
    if (!__builtin_mul_overflow(count, size, &bytes))
        return realloc(memory, bytes);
    errno = ENOMEM;
    return NULL;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
