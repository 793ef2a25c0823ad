#include "common/lines.h"
#include "tests/unit/unit.h"

static void describe(GString *out, const char *text, size_t size) {
    static const char *const ends[] = {"<none>", "<newline>", "<return>"};
    struct lines lines = {text, size};
    for (struct line line; lines_next(&lines, &line); size -= line.size)
        g_string_append(g_string_append_len(out, line.text, (gssize)line.length), ends[line.end]);
    assert_int_equal(size, 0);
}

static void test_a_stream_gives_the_same_lines_however_it_is_cut(void **state) {
    static const struct {
        const char *text, *lines;
    } rows[] = {
        {"", ""},
        {"a\n\nb", "a<newline><newline>b<none>"},
        {"a\r\nb\r\n", "a<newline>b<newline>"},
        {"\r1%\r2%\r", "<return>1%<return>2%<return>"},
        {"a\r\r\n\n\rb\n", "a<return><newline><newline><return>b<newline>"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        size_t size = strlen(rows[i].text);
        for (size_t piece = 1; piece <= size + 1; piece++) {
            g_autoptr(GString) held = g_string_new(NULL);
            g_autoptr(GString) found = g_string_new(NULL);
            for (size_t at = 0; at < size; at += piece) {
                size_t whole = lines_append(held, rows[i].text + at, MIN(piece, size - at));
                describe(found, held->str, whole);
                g_string_erase(held, 0, (gssize)whole);
            }
            describe(found, held->str, held->len);
            assert_string_equal(found->str, rows[i].lines);
        }
    }
}

static void test_a_line_is_whole_as_soon_as_its_end_is_known(void **state) {
    g_autoptr(GString) held = g_string_new(NULL);
    assert_int_equal(lines_append(held, "a\r", 2), 0);
    assert_int_equal(lines_append(held, "b", 1), 2);
    g_string_erase(held, 0, 2);
    assert_int_equal(lines_append(held, "\n", 1), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_stream_gives_the_same_lines_however_it_is_cut),
        cmocka_unit_test(test_a_line_is_whole_as_soon_as_its_end_is_known),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
