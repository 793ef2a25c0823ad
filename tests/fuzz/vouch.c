/* What an agent answers a store: a caller's first yes or no decides, however the bytes are cut up,
 * and nothing else does. */
#include <sys/socket.h>
#include <unistd.h>

#include "store/inquiry.h"
#include "tests/fuzz/fuzz.h"

#define CALLERS 4

static void on_answer(void *subject, const char *refusal) {
    uint8_t *verdict = subject;
    g_assert(!*verdict);
    *verdict = refusal ? VOUCH_NO : VOUCH_YES;
}

static void read_verdicts(const uint8_t *data, size_t size, uint8_t *ret) {
    struct vouch_note note;
    for (size_t at = 0; at + sizeof note <= size; at += sizeof note) {
        memcpy(&note, data + at, sizeof note);
        if (note.id >= 1 && note.id <= CALLERS && !ret[note.id - 1] &&
            (note.kind == VOUCH_YES || note.kind == VOUCH_NO))
            ret[note.id - 1] = note.kind;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size = MIN(size, 32 * sizeof(struct vouch_note));
    uint8_t verdicts[CALLERS] = {0}, expected[CALLERS] = {0};
    struct event_base *base = event_base_new();
    struct inquiries *inquiries = inquiries_new(base, on_answer);
    struct inquiry *open[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        open[i] = inquiry_begin(inquiries, &(struct vouch_note){0}, &verdicts[i]);
    int line[2];
    g_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, line) == 0);
    inquiries_add_agent(inquiries, line[0], &(struct socket_end){0});
    for (size_t at = 0, piece; at < size; at += piece) {
        piece = fuzz_piece_size(data + at, size - at);
        g_assert(write(line[1], data + at, piece) == (ssize_t)piece);
        event_base_loop(base, EVLOOP_NONBLOCK);
    }
    if (size % 2) {
        shutdown(line[1], SHUT_WR);
        event_base_loop(base, EVLOOP_NONBLOCK);
    }
    read_verdicts(data, size, expected);
    g_assert_cmpmem(verdicts, CALLERS, expected, CALLERS);
    for (int i = 0; i < CALLERS; i++)
        if (!verdicts[i])
            inquiry_cancel(open[i]);
    inquiries_free(inquiries);
    event_base_free(base);
    close(line[1]);
    return 0;
}
