#include "proto/token.h"
#include "tests/unit/unit.h"
#include "worker/rank/masked_note.h"
#include "worker/rank/transcript.h"

static char *environment[] = {
    "HF_TOKEN=hf_abcdef123",
    "LONGER_KEY=hf_abcdef123456",
    "TLS_KEY=first line\nsecond line",
    "DB_PASSWORD=caf\xC3\xA9\"au lait",
    "TOKENIZERS_PARALLELISM=1",
    "MAX_TOKENS=1000000",
    "PIN_KEY=12",
    "HOME=/home/someone",
    NULL,
};

static struct secrets *known(void) {
    return secrets_new(environment, g_strv_length(environment));
}

/* At every alignment, because the search goes by strides. */
static void check(const char *text, const char *wanted) {
    g_autoptr(Secrets) secrets = known();
    for (int indent = 0; indent < 70; indent++) {
        g_autofree char *padded = g_strdup_printf("%*s%s\n%*s", indent, "", text, indent, "");
        g_autofree char *masked = secrets_mask_text(secrets, padded);
        assert_string_equal(g_strstrip(masked), wanted);
    }
    g_autofree char *alone = secrets_mask_text(secrets, text);
    assert_string_equal(alone, wanted);
}

static void test_secrets_are_masked(void **state) {
    static const char *const rows[][2] = {
        {"got hf_abcdef123, twice hf_abcdef123", "got ***, twice ***"},
        {"hf_abcdef123456", "***"},
        {"a second line", "a ***"},
        {"WANDB_API_KEY=x next=1", "WANDB_API_KEY=*** next=1"},
        {"A_SECRET=1 OSS_AK=a OSS_SK=b", "A_SECRET=*** OSS_AK=*** OSS_SK=***"},
        {"MY_TOKEN=123456 TOKENS_FILE=abc", "MY_TOKEN=*** TOKENS_FILE=***"},
        {"password: 1234", "password: ***"},
        {"PASSWORD_OF_DB = a,b", "PASSWORD_OF_DB = ***"},
        {"{'api_key': 'a b', \"hf_token\": \"c\\\"d\"}",
         "{'api_key': '***', \"hf_token\": \"***\"}"},
        {"Args(accessToken=abc, lr=1)", "Args(accessToken=***, lr=1)"},
        {"X-Auth-Token: Bearer abc", "X-Auth-Token: ***"},
        {"train --api-key abc --lr 1", "train --api-key *** --lr 1"},
        {"token_id=1,api_key=abc", "token_id=1,api_key=***"},
        {"ossAk=a ossSK: b", "ossAk=*** ossSK: ***"},
        {"\033[36mapi_key\033[0m=\033[35ma\033[0m", "\033[36mapi_key\033[0m=\033[35m***\033[0m"},
        {"'api_key'\033[0m: \033[1;32m'a b'", "'api_key'\033[0m: \033[1;32m'***'"},
        {"api_key: str = \"x\"", "api_key: str = \"***\""},
        {"f(password:Union[str, None]='x', n=1)", "f(password:Union[str, None]='***', n=1)"},
        {"hf_token: str | None = 'x'", "hf_token: str | None = '***'"},
        {"hf_token = 'x'", "hf_token = '***'"},
        {"password: strong lr = 1", "password: *** lr = 1"},
        {"password: any lr=1", "password: *** lr=1"},
        {"api_key='never closed\nnext", "api_key='***\nnext"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        check(rows[i][0], rows[i][1]);
}

static void test_training_output_is_left_alone(void **state) {
    static const char *const rows[] = {
        "step 1 of 1000000, 12 to go, in /home/someone",
        "tokens_per_sec=1234 tokenizer: gpt2 tokens: many",
        "ms_per_token=12.5ms token_loss: 1.5e-3 pad_token_id=None",
        "eos_token='</s>' pad_token: [PAD]",
        "TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096",
        "KeyError: 'lr' key: 3 mask=1 peak: 2 task=a monkey=b",
        "token = tokens[i]; api_key == other; cache_key::size",
        "token: int = tokens[i]; eos_token: str = '</s>'",
        "HF_TOKEN= is empty; --use-token --lr 1",
        "token_id=\033[36m12\033[0m",
        "api_key\033[",
        "api_key",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        check(rows[i], rows[i]);
}

static void test_a_line_of_many_names_takes_linear_time(void **state) {
    g_autoptr(GString) line = g_string_new(NULL);
    for (int i = 0; i < 50000; i++)
        g_string_append(line, "{\"token\":12},");
    g_string_append_printf(line, "api_key=%0300d", 1);
    clock_t start = clock();
    g_autofree char *masked = secrets_mask_text(NULL, line->str);
    assert_true(clock() - start < 2 * CLOCKS_PER_SEC);
    assert_true(g_str_has_suffix(masked, ":12},api_key=***"));
}

static void test_a_command(void **state) {
    g_autoptr(Secrets) secrets = known();
    char *words[] = {"train",       "--password", "a b",         "--api-key=c d",
                     "--tokenizer", "gpt2",       "hf_abcdef123"};
    g_auto(GStrv) masked = secrets_mask_command(secrets, words, G_N_ELEMENTS(words));
    g_autofree char *joined = g_strjoinv(" ", masked);
    assert_string_equal(joined, "train --password *** --api-key=*** --tokenizer gpt2 ***");
}

static void test_a_report_stays_json(void **state) {
    static const char *const rows[][2] = {
        {"{\"sort_key\":3,\"loss\":0.1}", NULL},
        {"{\"a\":[\"is hf_abcdef123\"],\"n\":1}", "{\"a\":[\"is ***\"],\"n\":1}"},
        {"{\"a\":{\"api_key\":\"x\"}}", "{\"a\":{\"api_key\":\"***\"}}"},
        {"{\"a\":\"caf\\u00e9\\\"au lait\"}", "{\"a\":\"***\"}"},
        {"{\"a\":1,\"hf_abcdef123\":2,\"z\":3}", "{\"a\":1,\"***\":2,\"z\":3}"},
        {"{\"loss?api_key=x\":2}", "{\"loss?api_key=***\":2}"},
        {"not JSON: hf_abcdef123", "not JSON: ***"},
    };
    g_autoptr(Secrets) secrets = known();
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autoptr(GString) masked = note_mask(secrets, rows[i][0], strlen(rows[i][0]));
        assert_string_equal(masked ? masked->str : "(same)", rows[i][1] ?: "(same)");
    }
}

static void test_a_result_loses_only_known_values(void **state) {
    static const char result[] = "{\"sort_key\":\"id\",\"hf_abcdef123\":[\"a hf_abcdef123\"]}";
    g_autoptr(Secrets) secrets = known();
    g_autoptr(GString) masked = result_mask(secrets, result, strlen(result));
    assert_string_equal(masked->str, "{\"sort_key\":\"id\",\"***\":[\"a ***\"]}");
    assert_null(result_mask(NULL, result, strlen(result)));
}

static void test_a_result_stays_within_its_limit(void **state) {
    g_autoptr(GString) result = g_string_new("[");
    for (int i = 0; i < 200000; i++)
        g_string_append(result, "0.1,");
    g_string_append(result, "\"hf_abcdef123\"]");
    g_autoptr(Secrets) secrets = known();
    g_autoptr(GString) masked = result_mask(secrets, result->str, result->len);
    assert_true(masked->len < result->len);
    assert_true(g_str_has_suffix(masked->str, ",0.1,\"***\"]"));
}

static void collect(void *all, bool is_stderr, const char *lines, size_t length) {
    g_string_append_len(all, lines, (gssize)length);
}

static void test_no_cut_lets_a_part_of_a_secret_out(void **state) {
    static const char secret[] = " hf_abcdef123 api_key=abcdef123 ";
    g_autofree char *filler = g_strnfill(2 * TRANSCRIPT_LINE_MAX_BYTES, 'x');
    for (size_t cut = 0; cut < strlen(secret); cut++) {
        g_autoptr(GString) all = g_string_new(NULL);
        g_autofree char *first = g_strdup_printf("%s%.*s", filler, (int)cut, secret);
        struct transcript transcript;
        transcript_init(&transcript, collect, all);
        transcript_hide(&transcript, environment);
        transcript_add(&transcript, 0, false, first, strlen(first));
        assert_true(all->len > 0);
        transcript_add(&transcript, 0, false, secret + cut, strlen(secret + cut));
        transcript_flush(&transcript, 0);
        assert_string_equal(strchr(all->str, ' '), " *** api_key=*** \n");
        transcript_clear(&transcript);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_secrets_are_masked),
        cmocka_unit_test(test_training_output_is_left_alone),
        cmocka_unit_test(test_a_line_of_many_names_takes_linear_time),
        cmocka_unit_test(test_a_command),
        cmocka_unit_test(test_a_report_stays_json),
        cmocka_unit_test(test_a_result_loses_only_known_values),
        cmocka_unit_test(test_a_result_stays_within_its_limit),
        cmocka_unit_test(test_no_cut_lets_a_part_of_a_secret_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
