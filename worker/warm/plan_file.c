#include "worker/warm/plan_file.h"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#define PLAN_MAX_BYTES ((256 << 10) - sizeof(uint32_t))
#define BUSY_PLACE (319 << 10)
/* A plan begins with its hash. */
#define VERSION_BYTES sizeof(uint64_t)

int plan_file_new(void) {
    return memfd_create("muster-plan", MFD_CLOEXEC);
}

void plan_file_close(int fd) {
    close(fd);
}

/* If that fails, ranks find nothing that they can use, and start cold. */
static bool put(int fd, off_t place, const void *bytes, size_t size) {
    uint32_t length = GUINT32_TO_LE((uint32_t)size);
    struct iovec parts[] = {{&length, sizeof length}, {(void *)bytes, size}};
    return pwritev(fd, parts, G_N_ELEMENTS(parts), place) > 0;
}

void plan_file_put_variables(int fd, enum plan_part part, char *const *variables) {
    g_autoptr(GString) packed = g_string_new(NULL);
    for (; *variables; variables++)
        g_string_append_len(packed, *variables, (gssize)strlen(*variables) + 1);
    size_t room = part == PLAN_JOB ? packed->len : PLAN_LATE - PLAN_GUESS - sizeof(uint32_t);
    put(fd, part, packed->str, MIN(packed->len, room));
}

void plan_file_put_plan(int fd, GBytes *plan) {
    if (g_bytes_get_size(plan) <= PLAN_MAX_BYTES)
        put(fd, 0, g_bytes_get_data(plan, NULL), g_bytes_get_size(plan));
}

uint64_t plan_file_version(int fd) {
    uint64_t version;
    return pread(fd, &version, sizeof version, sizeof(uint32_t)) == sizeof version ? version : 0;
}

bool plan_file_is_busy(int fd) {
    uint32_t length;
    return pread(fd, &length, sizeof length, BUSY_PLACE) == sizeof length && length;
}

GBytes *plan_file_plan(int fd) {
    uint64_t version = plan_file_version(fd);
    uint32_t length = 0;
    if (!version || pread(fd, &length, sizeof length, 0) != sizeof length)
        return NULL;
    length = MIN(GUINT32_FROM_LE(length), PLAN_MAX_BYTES);
    g_autofree char *bytes = g_malloc(length);
    if (pread(fd, bytes, length, sizeof length) != length || plan_file_version(fd) != version)
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&bytes), length);
}

bool plan_read_head(GBytes *plan, struct plan_head *ret) {
    size_t size, at = VERSION_BYTES;
    const char *bytes = g_bytes_get_data(plan, &size), *fields[3];
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (at >= size || !memchr(bytes + at, '\0', size - at))
            return false;
        fields[i] = bytes + at;
        at += strlen(fields[i]) + 1;
    }
    uint64_t memory = g_ascii_strtoull(fields[0], NULL, 10);
    *ret = (struct plan_head){MIN(memory, (uint64_t)1 << 40), fields[1], fields[2]};
    return *ret->interpreter == '/' && size <= PLAN_MAX_BYTES;
}
