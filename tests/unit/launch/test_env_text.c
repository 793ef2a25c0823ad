#include "launch/flags/env_text.h"
#include "tests/unit/unit.h"

/* The value of A, or the error. */
static char *parse(const char *text) {
    g_autoptr(GHashTable) variables = env_table_new();
    struct muster_error err;
    if (env_text_parse(text, variables, &err) < 0)
        return g_strdup(err.message);
    return g_strdup(g_hash_table_lookup(variables, "A") ?: "(unset)");
}

static void test_forms_that_people_write(void **state) {
    static const char *const rows[][2] = {
        {"B=/mnt\nA=${B}/data:$B", "/mnt/data:/mnt"},
        {"A=$HERE", "here"},
        {"HERE=file\nA=$HERE", "file"},
        {"A=1\nA=\"$A 2\"", "1 2"},
        {"B='$HERE'\nA=$B", "$HERE"},
        {"A=\\$HERE \"\\$HERE\"", "$HERE \"$HERE\""},
        {"A=\"\\$HERE \\\" \\\\ \\n\"", "$HERE \" \\ \\n"},
        {"A=\"$HERE\"/'it'\\''s'", "here/it's"},
        {"A=${ABSENT:-a b}", "a b"},
        {"A=\"${ABSENT:-\"$HERE/${ABSENT:-x}\"}\"", "here/x"},
        {"A=${HERE:-$ABSENT}", "here"},
        {"B=\nA=${B:-one}${B-two}${ABSENT:-}", "one"},
        {"A=5$ $1 a`b", "5$ $1 a`b"},
        {"A=C:\\data\\\nB=1", "C:\\data\\"},
        {"A={\"a\": 'b'}", "{\"a\": 'b'}"},
        {"export A=1 B=2", "1"},
        {"B=1 A=$B", "1"},
        {"export B=\"x y\"\tc=2 A='z' # why", "z"},
        {"A= B=1", ""},
        {"A = B=1", "B=1"},
        {"A=-Xmx1g -Dkey=value", "-Xmx1g -Dkey=value"},
        {"A=make all CC=gcc", "make all CC=gcc"},
        {"A=\"one\r\n# two\r\n\"\r\n", "one\n# two\n"},
        {"A=\"one \\\ntwo\"", "one two"},
        {"# caf\xe9 $(x) \"\nA=x # \xff'\n", "x"},
        {"A= # nothing", ""},
        {"A=#fff", "#fff"},
        {"HERE=/lib:$HERE\nexport HERE\nA=$HERE", "/lib:here"},
        {"HERE=default\nHERE\nA=$HERE", "here"},
        {"A=8.0;9.0;", "8.0;9.0;"},
        {"A=Host=a;Port=1", "Host=a;Port=1"},
        {"A=make && make install", "make && make install"},
        {"A=-a \\\n  -b", "-a -b"},
        {"export A = 1", "1"},
        {"export A=C:\\data", "C:\\data"},
        {"export=1\n#A=1", "(unset)"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autofree char *got = parse(rows[i][0]);
        assert_string_equal(got, rows[i][1]);
    }
}

static void test_lines_for_a_shell_are_read_as_bash_reads_them(void **state) {
    static const char *const texts[] = {
        "export A=/lib:\"$HERE\"/lib",
        "export A=--opt='a b'",
        "export A=a\\ b\\;c",
        "export B=1; export A=$B",
        "export A=/x;export B=2",
        "export A=\"1\"; export B=\"2\";",
        "export B=1 && export A=2 # why",
        "export A=1 \\\n  B=2",
        "export \\\n  B=1 \\\nA=2",
        "export A=one\\\ntwo",
        "export A=1 HERE",
        "export A= B=1",
        "export A=;",
        "A=1\nB=2\nexport B A",
        "A=/x:\"$HERE\"; export A",
        "A=1; B=2",
        "B=1 && A=2",
        "A=1 \\\n  B=2",
        "A=~",
        "A=~/a:~/b:c~/d",
        "export A=/x:~/bin:~root/bin:~no-such-user/bin",
        "export A=\\~/a:\"~/b\":'~/c'",
        "export A=${ABSENT:-~/cache}",
        "export A=/lib${ABSENT:+:${ABSENT}}${HERE:+:${HERE}}",
        "B=\nexport A=${B:+one}${B+two}",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *script = g_strconcat(texts[i], "\nprintf %s \"$A\"", NULL);
        g_autofree char *expected = NULL, *got = parse(texts[i]);
        char *argv[] = {"bash", "--norc", "-c", script, NULL};
        assert_true(g_spawn_sync(NULL, argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &expected, NULL,
                                 NULL, NULL));
        if (!g_str_equal(got, expected))
            fail_msg("%s: got \"%s\", not \"%s\"", texts[i], got, expected);
    }
}

static void test_what_is_refused_has_a_place_and_a_cause_and_shows_no_value(void **state) {
    static const char *const rows[][2] = {
        {"A=secret$ABSENT", "line 1: $ABSENT is not set"},
        {"B='1\n2'\nA=${absent}secret", "line 3: $absent is not set"},
        {"DB_PASSWORD=pa$$secret", "line 1: DB_PASSWORD has a $ before"},
        {"A=\"$(cat secret)\"", "are not run"},
        {"A=`cat secret`", "are not run"},
        {"A=${HERE%secret}", "only ${NAME}, ${NAME:-default}"},
        {"A=${HERE:-secret\n}", "only ${NAME}"},
        {"\nA='secret\nB=1\n", "line 2: a quoted value must end"},
        {"A=\"secret\nB=\"1\"\nC=2 ", "a quoted value must end"},
        {"A=\"a\" secret", "line 1: the value is followed by text"},
        {"export A=8.0;secret", "line 1: the value is followed by text"},
        {"export A=a secret!", "line 1: the value is followed by text"},
        {"export A=a secret", "line 1: a word without = names no variable"},
        {"hf_secret", "line 1: a word without = names no variable"},
        {"export ABSENT", "line 1: ABSENT is not set here"},
        {"export A=Host=a;secret=1", "line 1: this may be one value or several variables"},
        {"export A=$'secret\\t'", "line 1: $'...' is not expanded"},
        {";A=secret", "line 1: what starts with ';'"},
        {"A=--set secret=1", "line 1: this may be one value or several variables"},
        {"A=secret\xe9", "line 1: the value of A is not UTF-8"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autofree char *got = parse(rows[i][0]);
        if (!strstr(got, rows[i][1]) || strstr(got, "secret"))
            fail_msg("%s: got \"%s\"", rows[i][0], got);
    }
}

static void test_values_that_double_are_stopped(void **state) {
    g_autoptr(GString) text = g_string_new("A=x\n");
    for (int i = 0; i < 64; i++)
        g_string_append(text, "A=$A$A\n");
    g_autofree char *got = parse(text->str);
    assert_string_equal(got, "line 21: it expands to more than the limit of 1MiB");
}

int main(void) {
    g_setenv("HERE", "here", TRUE);
    g_setenv("HOME", "/home/me", TRUE);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_forms_that_people_write),
        cmocka_unit_test(test_lines_for_a_shell_are_read_as_bash_reads_them),
        cmocka_unit_test(test_what_is_refused_has_a_place_and_a_cause_and_shows_no_value),
        cmocka_unit_test(test_values_that_double_are_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
