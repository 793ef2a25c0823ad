#include "proto/bulk/request.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "proto/bulk.pb-c.h"
#include "proto/message.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Wire__Bulk__Request, message_free)

static void *append(char **end, const void *bytes, size_t size) {
    char *start = *end;
    if (size > 0)
        *end = mempcpy(start, bytes, size);
    return start;
}

struct bulk_request *bulk_request_copy(const struct bulk_request *request) {
    size_t ranges_size = request->range_count * sizeof *request->ranges;
    size_t name_size = strlen(request->name) + 1;
    struct bulk_request *copy =
        g_malloc(sizeof *copy + ranges_size + request->note_size + name_size);
    char *end = (char *)(copy + 1);
    *copy = *request;
    copy->ranges = append(&end, request->ranges, ranges_size);
    copy->note = append(&end, request->note, request->note_size);
    copy->name = append(&end, request->name, name_size);
    return copy;
}

static bool ends_by(uint64_t offset, uint64_t length, uint64_t limit) {
    return offset <= limit && length <= limit - offset;
}

int bulk_request_check(const struct bulk_request *request, struct muster_error *err) {
    if (!*request->name || strlen(request->name) > BULK_NAME_MAX ||
        !g_utf8_validate(request->name, -1, NULL))
        return muster_error_set(err, -EINVAL, "an object's name must be text of 1 to %d bytes",
                                BULK_NAME_MAX);
    if (request->note_size > BULK_NOTE_MAX || request->range_count > BULK_RANGES_MAX)
        return muster_error_set(err, -EINVAL,
                                "a transfer has at most %d ranges, and a note of %d bytes",
                                BULK_RANGES_MAX, BULK_NOTE_MAX);
    for (size_t i = 0; i < request->range_count; i++) {
        const struct bulk_range *range = &request->ranges[i];
        if (!ends_by(MAX(range->offset, range->local_offset), range->length, INT64_MAX))
            return muster_error_set(err, -EINVAL, "a range lies past the end of any file");
    }
    return 0;
}

int bulk_request_check_file(const struct bulk_request *request, int fd, bool is_callers,
                            struct muster_error *err) {
    struct stat info;
    if (fstat(fd, &info) < 0)
        return muster_error_errno(err, errno, "cannot use the file of %s", request->name);
    for (size_t i = 0; i < request->range_count && S_ISREG(info.st_mode); i++) {
        const struct bulk_range *range = &request->ranges[i];
        if (!ends_by(is_callers ? range->local_offset : range->offset, range->length, info.st_size))
            return muster_error_set(err, -ERANGE,
                                    "a range lies past the end of %s, which has %" PRId64 " bytes",
                                    request->name, (int64_t)info.st_size);
    }
    return 0;
}

GBytes *bulk_request_pack(const struct bulk_request *request, uint64_t incarnation) {
    g_autofree uint64_t *offsets = g_new(uint64_t, request->range_count);
    g_autofree uint64_t *lengths = g_new(uint64_t, request->range_count);
    for (size_t i = 0; i < request->range_count; i++) {
        offsets[i] = request->ranges[i].offset;
        lengths[i] = request->ranges[i].length;
    }
    Wire__Bulk__Request wire = WIRE__BULK__REQUEST__INIT;
    wire.incarnation = incarnation;
    wire.is_send = request->is_send;
    wire.name = (char *)request->name;
    wire.note = (ProtobufCBinaryData){request->note_size, (uint8_t *)request->note};
    wire.offsets = offsets;
    wire.lengths = lengths;
    wire.n_offsets = wire.n_lengths = request->range_count;
    uint8_t *packed = g_malloc(wire__bulk__request__get_packed_size(&wire));
    return g_bytes_new_take(packed, wire__bulk__request__pack(&wire, packed));
}

struct bulk_request *bulk_request_parse(GBytes *packed, uint64_t *ret_incarnation,
                                        struct muster_error *err) {
    g_autoptr(Wire__Bulk__Request) wire =
        wire__bulk__request__unpack(NULL, g_bytes_get_size(packed), g_bytes_get_data(packed, NULL));
    if (!wire || wire->n_offsets != wire->n_lengths) {
        muster_error_format(err, "those bytes are not a valid request");
        return NULL;
    }
    g_autofree struct bulk_range *ranges = g_new(struct bulk_range, wire->n_offsets);
    for (size_t i = 0; i < wire->n_offsets; i++)
        ranges[i] = (struct bulk_range){wire->offsets[i], wire->lengths[i]};
    struct bulk_request request = {wire->is_send,  wire->name, wire->note.data,
                                   wire->note.len, ranges,     wire->n_offsets};
    if (bulk_request_check(&request, err) < 0)
        return NULL;
    *ret_incarnation = wire->incarnation;
    return bulk_request_copy(&request);
}
