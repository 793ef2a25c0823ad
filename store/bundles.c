#include "store/bundles.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "os/cleanup.h"
#include "os/files.h"
#include "os/process.h"

/* Gloo asks for 128 at a time. */
#define KEYS_MAX 512
/* Each holds a descriptor, and connections and ranks need those more. */
#define DESCRIPTORS_PER_PLACE 64

/* A place for one reply. It is taken over by another only while nobody is being sent it. */
struct bundle {
    /* Of its values. A write makes a new version, so a stale bundle is never found. */
    uint64_t *versions;
    size_t count, size;
    unsigned requests, senders;
    uint64_t last_asked;
    int fd; /* -1 until it is written. */
};

struct bundles {
    struct bundle places[BUNDLES_MAX];
    size_t usable_places, memory_limit;
    uint64_t clock;
};

struct bundles *bundles_new(size_t memory_limit) {
    struct bundles *bundles = g_new0(struct bundles, 1);
    for (size_t i = 0; i < BUNDLES_MAX; i++)
        bundles->places[i].fd = -1;
    bundles->usable_places = MIN(descriptor_limit() / DESCRIPTORS_PER_PLACE, BUNDLES_MAX);
    /* A larger file would end the process with SIGXFSZ. */
    struct rlimit file_size;
    getrlimit(RLIMIT_FSIZE, &file_size);
    bundles->memory_limit = MIN(memory_limit, file_size.rlim_cur);
    return bundles;
}

static void vacate(struct bundle *bundle) {
    g_free(bundle->versions);
    muster_close(&bundle->fd);
    *bundle = (struct bundle){.fd = -1};
}

void bundles_free(struct bundles *bundles) {
    for (size_t i = 0; i < BUNDLES_MAX; i++)
        vacate(&bundles->places[i]);
    g_free(bundles);
}

static struct bundle *find_place(struct bundles *bundles, const uint64_t *versions, size_t count) {
    struct bundle *oldest = NULL;
    for (size_t i = 0; i < bundles->usable_places; i++) {
        struct bundle *bundle = &bundles->places[i];
        if (bundle->count == count && !memcmp(bundle->versions, versions, count * sizeof *versions))
            return bundle;
        if (bundle->senders == 0 && (!oldest || bundle->last_asked < oldest->last_asked))
            oldest = bundle;
    }
    if (oldest) {
        vacate(oldest);
        oldest->versions = g_memdup2(versions, count * sizeof *versions);
        oldest->count = count;
    }
    return oldest;
}

static bool make_room(struct bundles *bundles, size_t size) {
    while (size <= bundles->memory_limit) {
        size_t held = 0;
        struct bundle *oldest = NULL;
        for (size_t i = 0; i < bundles->usable_places; i++) {
            struct bundle *bundle = &bundles->places[i];
            held += bundle->size;
            if (bundle->fd >= 0 && bundle->senders == 0 &&
                (!oldest || bundle->last_asked < oldest->last_asked))
                oldest = bundle;
        }
        if (held + size <= bundles->memory_limit)
            return true;
        if (!oldest)
            break;
        vacate(oldest);
    }
    return false;
}

static void write_bundle(struct bundle *bundle, struct value *const *values, size_t count,
                         size_t size) {
    G_STATIC_ASSERT(sizeof values[0]->size == sizeof(int64_t) && 2 * KEYS_MAX <= UIO_MAXIOV);
    struct iovec pieces[2 * KEYS_MAX];
    for (size_t i = 0; i < count; i++) {
        pieces[2 * i] = (struct iovec){&values[i]->size, sizeof(int64_t)};
        pieces[2 * i + 1] = (struct iovec){values[i]->data, values[i]->size};
    }
    MUSTER_AUTOCLOSE int fd = memfd_create("muster-reply", MFD_CLOEXEC);
    if (fd < 0 || writev(fd, pieces, 2 * (int)count) != (ssize_t)size)
        return;
    bundle->fd = g_steal_fd(&fd);
    bundle->size = size;
}

struct bundle *bundles_find(struct bundles *bundles, struct table *table, struct c10d_list keys) {
    struct value *values[KEYS_MAX];
    uint64_t versions[KEYS_MAX];
    size_t count = 0, size = 0;
    for (struct c10d_bytes key; c10d_list_next(&keys, &key); count++) {
        if (count == KEYS_MAX || !(values[count] = table_get(table, key)))
            return NULL;
        versions[count] = values[count]->version;
        size += sizeof(int64_t) + values[count]->size;
    }
    struct bundle *bundle = size < BUNDLE_FROM_SIZE ? NULL : find_place(bundles, versions, count);
    if (!bundle)
        return NULL;
    bundle->last_asked = ++bundles->clock;
    if (bundle->fd < 0 && ++bundle->requests % BUNDLE_AFTER_REQUESTS == 0 &&
        make_room(bundles, size))
        write_bundle(bundle, values, count, size);
    if (bundle->fd < 0)
        return NULL;
    bundle->senders++;
    return bundle;
}

size_t bundle_size(const struct bundle *bundle) {
    return bundle->size;
}

ssize_t bundle_send(const struct bundle *bundle, size_t from, int socket) {
    return sendfile(socket, bundle->fd, &(off_t){(off_t)from}, bundle->size - from);
}

void bundle_unref(struct bundle *bundle) {
    if (bundle)
        bundle->senders--;
}
