#include <errno.h>

#include "tests/unit/store/fixture.h"

#define U64(low_byte) low_byte "\0\0\0\0\0\0\0"
#define STRING(letter) U64("\1") letter
#define HUGE "\xff\xff\xff\xff\xff\xff\xff\xff"

/* Every prefix is unfinished. Each gets a block of its own, so that a sanitizer sees over-reads. */
static void assert_prefixes_unfinished(struct c10d_decoder *decoder, struct c10d_bytes wire) {
    for (size_t size = 1; size < wire.size; size++) {
        g_autofree uint8_t *prefix = g_memdup2(wire.data, size);
        struct c10d_request request;
        assert_int_equal(c10d_decode(decoder, (struct c10d_bytes){prefix, size}, &request), 0);
    }
}

static void assert_round_trip(enum c10d_numbering numbering, struct c10d_bytes current) {
    g_autoptr(GString) wire = g_string_new_len((const char *)current.data, (gssize)current.size);
    if (numbering == C10D_NUMBERING_2_1)
        wire->str[0]--;
    struct c10d_decoder decoder = {.numbering = numbering};
    assert_prefixes_unfinished(&decoder, bytes_in(wire));
    g_string_append(wire, "the next request");
    struct c10d_request request;
    assert_int_equal(c10d_decode(&decoder, bytes_in(wire), &request), current.size);
    g_autoptr(GString) encoded = g_string_new(NULL);
    put_request(encoded, request);
    assert_int_equal(encoded->len, current.size);
    assert_memory_equal(encoded->str, current.data, current.size);
}

static void test_every_request_in_both_numberings(void **state) {
    const struct c10d_bytes requests[] = {
        LITERAL("\x00\xce\xf7\x85\x3c"),
        LITERAL("\x01" STRING("k") STRING("v")),
        LITERAL("\x02" STRING("k") U64("\0") STRING("v")),
        LITERAL("\x03" STRING("k")),
        LITERAL("\x04" STRING("k") HUGE),
        LITERAL("\x05" U64("\0")),
        LITERAL("\x06" U64("\2") STRING("k") STRING("l")),
        LITERAL("\x07"),
        LITERAL("\x08" STRING("k")),
        LITERAL("\x09" STRING("k") STRING("v")),
        LITERAL("\x0a" U64("\1") STRING("k")),
        LITERAL("\x0b" U64("\2") STRING("k") STRING("v") STRING("l") U64("\0")),
        LITERAL("\x0c"),
        LITERAL("\x0d\x01\x02\x03\xf4"),
        LITERAL("\x0e" STRING("k") STRING("v")),
        LITERAL("\x0f" STRING("k")),
        LITERAL("\x10" STRING("k")),
        LITERAL("\x11"),
        LITERAL("\x12" STRING("k") U64("\3")),
    };
    for (size_t op = 0; op < G_N_ELEMENTS(requests); op++) {
        assert_round_trip(C10D_NUMBERING_CURRENT, requests[op]);
        if (op >= C10D_SET && op <= C10D_CANCEL_WAIT)
            assert_round_trip(C10D_NUMBERING_2_1, requests[op]);
    }
}

static void test_opening_chooses_the_numbering(void **state) {
    const struct {
        struct c10d_bytes wire;
        enum c10d_op op;
    } rows[] = {
        {LITERAL("\x00\xce\xf7\x85\x3c"), C10D_VALIDATE},
        {LITERAL("\x00" STRING("k") STRING("v")), C10D_SET},
        {LITERAL("\x03" STRING("k") U64("\1")), C10D_ADD},
        {LITERAL("\x06"), C10D_COUNT_KEYS},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        struct c10d_decoder decoder = {0};
        assert_prefixes_unfinished(&decoder, rows[i].wire);
        struct c10d_request request;
        assert_int_equal(c10d_decode(&decoder, rows[i].wire, &request), rows[i].wire.size);
        assert_int_equal(request.op, rows[i].op);
    }
}

static void assert_rejected(enum c10d_numbering numbering, struct c10d_bytes wire,
                            const char *problem) {
    struct c10d_decoder decoder = {.numbering = numbering};
    struct c10d_request request;
    if (c10d_decode(&decoder, wire, &request) != -EPROTO)
        fail_msg("not rejected: %s", problem);
    assert_contains(decoder.problem, problem);
}

static void test_bad_input_is_rejected_at_its_header(void **state) {
    assert_rejected(C10D_NUMBERING_UNKNOWN, LITERAL("G"), "not a TCPStore request");
    assert_rejected(C10D_NUMBERING_UNKNOWN, LITERAL("\x16\x03\x01"), "TLS");
    assert_rejected(C10D_NUMBERING_2_1, LITERAL("\x0c"), "not a TCPStore request");
    assert_rejected(C10D_NUMBERING_2_1, LITERAL("\xff"), "not a TCPStore request");
    assert_rejected(C10D_NUMBERING_CURRENT, LITERAL("\x13"), "not a TCPStore request");
    assert_rejected(C10D_NUMBERING_CURRENT, LITERAL("\0\1\2\3\4"), "magic");
    assert_rejected(C10D_NUMBERING_CURRENT, LITERAL("\x03" HUGE), "a key of");
    assert_rejected(C10D_NUMBERING_CURRENT, LITERAL("\x01" STRING("k") HUGE), "a value of");
    assert_rejected(C10D_NUMBERING_CURRENT, LITERAL("\x0b" HUGE), "keys in one request");
    assert_rejected(C10D_NUMBERING_CURRENT, LITERAL("\x06" U64("\1") HUGE), "a key of");
}

static void test_limits_are_exact(void **state) {
    const struct {
        struct c10d_bytes start;
        size_t most;
    } rows[] = {
        {LITERAL("\x03"), C10D_KEY_MAX},
        {LITERAL("\x01" STRING("k")), C10D_VALUE_MAX},
        {LITERAL("\x06"), C10D_LIST_KEYS_MAX},
        {LITERAL("\x0b" U64("\1")), C10D_KEY_MAX},
        {LITERAL("\x0b" U64("\1") STRING("k")), C10D_VALUE_MAX},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        for (size_t excess = 0; excess <= 1; excess++) {
            g_autoptr(GString) wire =
                g_string_new_len((const char *)rows[i].start.data, (gssize)rows[i].start.size);
            put_i64(wire, (int64_t)(rows[i].most + excess));
            struct c10d_decoder decoder = {.numbering = C10D_NUMBERING_CURRENT};
            struct c10d_request request;
            assert_int_equal(c10d_decode(&decoder, bytes_in(wire), &request), excess ? -EPROTO : 0);
        }
}

static void test_a_list_has_a_total_limit(void **state) {
    /* Zeros are empty keys, and pages that are never touched cost nothing. */
    size_t pair_size = 16 + C10D_VALUE_MAX, size = 9 + 2 * pair_size;
    g_autofree uint8_t *wire = g_malloc0(size);
    wire[0] = C10D_MULTI_SET;
    wire[1] = 3;
    for (size_t pair = 0; pair < 2; pair++)
        memcpy(wire + 9 + pair * pair_size + 8, &(uint64_t){C10D_VALUE_MAX}, 8);
    assert_rejected(C10D_NUMBERING_CURRENT, (struct c10d_bytes){wire, size}, "a request of");
}

/* Spoiling what was already checked shows that it is not read again. */
static void test_a_trickling_list_is_checked_once(void **state) {
    g_autoptr(GString) wire = g_string_new(NULL);
    PUT(wire, C10D_WAIT, .list = keys_named("abc"));
    struct c10d_decoder decoder = {.numbering = C10D_NUMBERING_CURRENT};
    struct c10d_request request;
    struct c10d_bytes all_but_one = {(uint8_t *)wire->str, wire->len - 1};
    assert_int_equal(c10d_decode(&decoder, all_but_one, &request), 0);
    memset(wire->str + 9, 0xff, 18);
    assert_int_equal(c10d_decode(&decoder, bytes_in(wire), &request), wire->len);
}

static void test_encoding_stays_within_capacity(void **state) {
    uint8_t out[16] = {0}, zeros[6] = {0};
    struct c10d_request request = {C10D_GET, .key = bytes_of("key")};
    assert_int_equal(c10d_encode(&request, out, 10), 12);
    assert_memory_equal(out + 10, zeros, sizeof zeros);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_request_in_both_numberings),
        cmocka_unit_test(test_opening_chooses_the_numbering),
        cmocka_unit_test(test_bad_input_is_rejected_at_its_header),
        cmocka_unit_test(test_limits_are_exact),
        cmocka_unit_test(test_a_list_has_a_total_limit),
        cmocka_unit_test(test_a_trickling_list_is_checked_once),
        cmocka_unit_test(test_encoding_stays_within_capacity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
