#include <glib.h>

#include "compat/horovod/agent/registration.h"
#include "tests/unit/unit.h"

#define SECRET "0123456789abcdefghijklmnopqrstuv"
#define NAME "\x8c\x02lo\x94]\x94"
#define ADDRESS(port)                                                                              \
    "\x8c\x03"                                                                                     \
    "a.b\x94M" port "\x86\x94"
#define ONE_INTERFACE "}\x94" NAME ADDRESS("@\x9c") "as"
#define ENDING "C " SECRET "\x94\x86\x94."

static bool read_framed(uint8_t protocol, const char *body, size_t size, struct registration *ret) {
    uint64_t frame_size = GUINT64_TO_LE(size);
    g_autoptr(GByteArray) pickle = g_byte_array_new();
    g_byte_array_append(pickle, (uint8_t[]){0x80, protocol, 0x95}, 3);
    g_byte_array_append(pickle, (uint8_t *)&frame_size, sizeof frame_size);
    g_byte_array_append(pickle, (const uint8_t *)body, size);
    return registration_read(pickle->data, pickle->len, ret);
}

#define READS(body) read_framed(5, body, sizeof(body) - 1, &(struct registration){0})

static void reads_the_port_and_the_secret(void **state) {
    const char body[] = ONE_INTERFACE ENDING;
    for (uint8_t protocol = 2; protocol <= 6; protocol++) {
        struct registration found = {0};
        bool is_known = protocol == 4 || protocol == 5;
        assert_int_equal(read_framed(protocol, body, sizeof body - 1, &found), is_known);
        assert_int_equal(found.port, is_known ? 40000 : 0);
        if (is_known)
            assert_memory_equal(found.secret, SECRET, sizeof found.secret);
    }
}

static void reads_several_interfaces_and_addresses(void **state) {
    assert_true(READS("}\x94(" NAME ADDRESS("@\x9c") "a" NAME "(" ADDRESS("@\x9c")
                          ADDRESS("@\x9c") "eu" ENDING));
}

static void refuses_every_cut(void **state) {
    const char body[] = ONE_INTERFACE ENDING;
    for (size_t size = 0; size < sizeof body - 1; size++)
        assert_false(read_framed(5, body, size, &(struct registration){0}));
}

static void refuses_any_other_shape(void **state) {
    assert_false(READS(ONE_INTERFACE ENDING "."));
    assert_false(READS("}\x94" ENDING));
    assert_false(READS("}\x94" NAME "s" ENDING));
    assert_false(READS("}\x94" NAME ADDRESS("\0\0") "as" ENDING));
    assert_false(READS("}\x94" NAME "(" ADDRESS("@\x9c") ADDRESS("A\x9c") "es" ENDING));
    assert_false(READS(ONE_INTERFACE "C\x01x\x94\x86\x94."));
    assert_false(READS(ONE_INTERFACE "cbuiltins\nbytes\n)R\x94\x86\x94."));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_the_port_and_the_secret),
        cmocka_unit_test(reads_several_interfaces_and_addresses),
        cmocka_unit_test(refuses_every_cut),
        cmocka_unit_test(refuses_any_other_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
