#include "proto/token.h"
#include "tests/unit/unit.h"
#include "worker/rank/masked_note.h"
#include "worker/rank/transcript.h"

static char *environment[] = {
    "HF_TOKEN=hf_abcdef123",
    "LONGER_API_KEY=hf_abcdef123456",
    "TLS_KEY=first line\nsecond line",
    "DB_PASSWORD=caf\xC3\xA9\"au lait",
    "DATABASE_URL=postgres://me:in%21a-url@db/x",
    "SETTINGS={\"api_key\": \"within-json\"}",
    "STORAGE=Name=a;AccountKey=among-others;Port=1",
    "DOOR_PASSWORD=314159",
    "TOKENIZERS_PARALLELISM=1",
    "MAX_TOKENS=1000000",
    "PIN_KEY=12",
    "METRIC_KEY=accuracy",
    "HOME=/home/someone",
    NULL,
};

/* Each ~ stands for 40 bytes that look random, and each ^ for 16 in capitals. They are made here,
 * so that no scanner takes this file for a leak. */
static char *with_keys(const char *text) {
    GString *made = g_string_new(NULL);
    for (; *text; text++) {
        int length = *text == '~' ? 40 : *text == '^' ? 16 : 0;
        for (int i = 0; i < length; i++)
            g_string_append_c(made, (char)(i % 3 == 2     ? '2' + i % 6
                                           : *text == '^' ? 'A' + i * 7 % 26
                                                          : 'a' + i * 5 % 6));
        if (length == 0)
            g_string_append_c(made, *text);
    }
    return g_string_free(made, FALSE);
}

static struct secrets *known(void) {
    return secrets_new(environment, g_strv_length(environment));
}

/* At every alignment, because the search goes by strides. */
static void check(const char *pattern, const char *wanted_pattern) {
    g_autofree char *text = with_keys(pattern), *wanted = with_keys(wanted_pattern);
    g_autoptr(Secrets) secrets = known();
    for (int indent = 0; indent < 70; indent++) {
        g_autofree char *padded = g_strdup_printf("%*s%s\n%*s", indent, "", text, indent, "");
        g_autofree char *masked = secrets_mask_text(secrets, padded);
        assert_string_equal(g_strstrip(masked), wanted);
    }
    g_autofree char *alone = secrets_mask_text(secrets, text);
    assert_string_equal(alone, wanted);
}

static void check_rows(const char *const (*rows)[2], size_t count) {
    for (size_t i = 0; i < count; i++)
        check(rows[i][0], rows[i][1]);
}

static void test_known_values_are_masked(void **state) {
    static const char *const rows[][2] = {
        {"got hf_abcdef123, twice hf_abcdef123", "got ***, twice ***"},
        {"hf_abcdef123456", "***"},
        {"just among-others", "just ***"},
        {"a second line", "a ***"},
        {"\"caf\xC3\xA9\\\"au lait\" caf%C3%A9%22au%20lait", "\"***\" ***"},
        {"in%21a-url is in!a-url, and within-json", "*** is ***, and ***"},
        {"314159 opens it, at loss 0.314159 of 3141592",
         "*** opens it, at loss 0.314159 of 3141592"},
    };
    check_rows(rows, G_N_ELEMENTS(rows));
}

static void test_printed_pairs_are_masked(void **state) {
    static const char *const rows[][2] = {
        {"WANDB_API_KEY=x next=1", "WANDB_API_KEY=*** next=1"},
        {"A_SECRET=x OSS_AK=a OSS_SK=b", "A_SECRET=*** OSS_AK=*** OSS_SK=***"},
        {"MY_TOKEN=123456 DB_PASS=a PGPASSWORD=b", "MY_TOKEN=*** DB_PASS=*** PGPASSWORD=***"},
        {"X_APIKEY=a X_API_KEY_2=b SECRET_KEY_BASE=c",
         "X_APIKEY=*** X_API_KEY_2=*** SECRET_KEY_BASE=***"},
        {"password: 1234", "password: ***"},
        {"PASSWORD_OF_DB = a,b", "PASSWORD_OF_DB = ***"},
        {"{'api_key': 'a b', \"hf_token\": \"c\\\"d\"}",
         "{'api_key': '***', \"hf_token\": \"***\"}"},
        {"\"{\\\"api_key\\\": \\\"a\\\", \\\"lr\\\": 1}\"",
         "\"{\\\"api_key\\\": \\\"***\\\", \\\"lr\\\": 1}\""},
        {"Args(accessToken=abc, lr=1)", "Args(accessToken=***, lr=1)"},
        {"Namespace(hub_token='a', token='~', pad_token='b')",
         "Namespace(hub_token='***', token='***', pad_token='b')"},
        {"environ({'AWS_SECRET_ACCESS_KEY': '/aB+^^', 'AWS_SESSION_TOKEN': 'b'})",
         "environ({'AWS_SECRET_ACCESS_KEY': '***', 'AWS_SESSION_TOKEN': '***'})"},
        {"wandb:\n  key: ~\n  project: x", "wandb:\n  key: ***\n  project: x"},
        {"vendor_key=~ wandb.key=a", "vendor_key=*** wandb.key=***"},
        {"wandb.login(key=\"~\")", "wandb.login(key=\"***\")"},
        {"os.environ[\"HF_TOKEN\"] = \"a\"", "os.environ[\"HF_TOKEN\"] = \"***\""},
        {"train --api-key abc --token=d --lr 1", "train --api-key *** --token=*** --lr 1"},
        {"['a.py', '--hf-token', 'b', '--token=c']",
         "['a.py', '--hf-token', '***', '--token=***']"},
        {"wandb_api_key ........ abc", "wandb_api_key ........ ***"},
        {"| api_key | ~ |", "| api_key | *** |"},
        {"HF_TOKEN ~, and api_key is ~", "HF_TOKEN ***, and api_key is ***"},
        {"[('x-api-key', '~')]", "[('x-api-key', '***')]"},
        {"API key: ^", "API key: ***"},
        {"token_id=1,api_key=abc", "token_id=1,api_key=***"},
        {"token=1,api_key=abc", "token=1,api_key=***"},
        {"'lr: 1\\napi_key: a'", "'lr: 1\\napi_key: ***'"},
        {"\033[36mapi_key\033[0m=\033[35ma\033[0m", "\033[36mapi_key\033[0m=\033[35m***\033[0m"},
        {"'api_key'\033[0m: \033[1;32m'a b'", "'api_key'\033[0m: \033[1;32m'***'"},
        {"api_key: str = \"x\"", "api_key: str = \"***\""},
        {"f(password:Union[str, None]='x', n=1)", "f(password:Union[str, None]='***', n=1)"},
        {"hf_token: str | None = 'x'", "hf_token: str | None = '***'"},
        {"hf_token = 'x'", "hf_token = '***'"},
        {"password: strong lr = 1", "password: *** lr = 1"},
        {"password: any lr=1", "password: *** lr=1"},
        {"password=secret api_key=my_api_key", "password=*** api_key=***"},
        {"api_key='never closed\nnext", "api_key='***\nnext"},
    };
    check_rows(rows, G_N_ELEMENTS(rows));
}

static void test_urls_and_headers_are_masked(void **state) {
    static const char *const rows[][2] = {
        {"postgres://u:pw@db:5432/x?a=b@c", "postgres://u:***@db:5432/x?a=b@c"},
        {"'redis://:p@ss@cache', s3://id:a/b+c@bucket", "'redis://:***@cache', s3://id:***@bucket"},
        {"https://~@example.com/r.git", "https://***@example.com/r.git"},
        {"https://~:x-oauth-basic@example.com", "https://***:***@example.com"},
        {"https://x-access-token:a@example.com/r", "https://x-access-token:***@example.com/r"},
        {"https://h/f?X-Amz-Signature=~&n=1&api_key=a&m=2",
         "https://h/f?X-Amz-Signature=***&n=1&api_key=***&m=2"},
        {"https://hooks.slack.com/services/T1/B2/~", "https://hooks.slack.com/services/***"},
        {"Authorization: Bearer abc", "Authorization: ***"},
        {"Proxy-Authorization: Bot abc next", "Proxy-Authorization: *** next"},
        {"Server=a;Pwd=b", "Server=a;Pwd=***"},
        {"X-Auth-Token: Bearer abc", "X-Auth-Token: ***"},
        {"{'authorization': 'Basic dTpw'}", "{'authorization': '***'}"},
        {"curl -H \"Authorization: token a\" x", "curl -H \"Authorization: ***\" x"},
        {"b'GET /\\r\\nAuthorization: Basic dTpw\\r\\nAccept: */*'",
         "b'GET /\\r\\nAuthorization: ***\\r\\nAccept: */*'"},
        {"sent Bearer ~ twice", "sent Bearer *** twice"},
        {"Cookie: session=~", "Cookie: ***"},
    };
    check_rows(rows, G_N_ELEMENTS(rows));
}

static void test_well_known_formats_are_masked(void **state) {
    static const char *const keys[] = {
        "hf_~",           "sk-~",    "sk-proj-~_~", "sk-ant-api03-~", "ghp_~",
        "github_pat_^_~", "glpat-~", "AKIA^",       "ASIA^",          "AIza~",
        "xoxb-1-~",       "dapi~",   "wandb_v1_~",  "eyJhbGci~.~.~",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        g_autofree char *text = g_strdup_printf("got '%s', \033[1m%s", keys[i], keys[i]);
        check(text, "got '***', \033[1m***");
    }
    check("+ wandb login ~", "+ wandb login ***");
}

#define PEM(word) "-----" word " PRIVATE KEY-----"

static void test_a_private_key_is_masked(void **state) {
    check(PEM("BEGIN RSA") "\n~~\nab==\n" PEM("END RSA") "\nnext",
          PEM("BEGIN RSA") "\n***\n***\n" PEM("END RSA") "\nnext");
    check("\"" PEM("BEGIN") "\\n~\\n" PEM("END") "\"",
          "\"" PEM("BEGIN") "\\n***\\n" PEM("END") "\"");
    check(PEM("BEGIN") "\nstep 1\nnext", PEM("BEGIN") "\nstep 1\nnext");
}

static void test_training_output_is_left_alone(void **state) {
    static const char *const rows[] = {
        "step 1 of 1000000, 12 to go, in /home/someone, accuracy 0.9",
        "tokens_per_sec=1234 tokenizer: gpt2 tokens: many",
        "ms_per_token=12.5ms token_loss: 1.5e-3 pad_token_id=None",
        "eos_token='</s>' pad_token: [PAD] EOS_TOKEN=endoftext --initializer_token toy",
        "next_token=the {\"token\": \"Paris\"} token='internationalization' token: 50256",
        "per_token_loss=tensor(2.31) token_ids=tensor([1, 2]) mean_token_accuracy=0.71",
        "TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 TOKENIZER_PATH=/models/gpt2",
        "sort_key=length {\"d_key\": 64} reward_key: score/mean MONITOR_KEY=val_loss",
        "cache_key=~ commit ~ sha256:~ key: layers.0.self_attn.k_proj.weight",
        "answer_key=exact_match_at_10 {'__key__': 'sample000123456'} S3_KEY=data/part-00001.tar",
        "Missing key(s): \"a.weight\"; dict_keys(['api_key', 'model']) keys: input_ids",
        "bleu_en-sk=31.2 bleu_sk: 31.2 pass@1=0.31 pass: forward PASS: test_a first_pass=done",
        "KeyError: 'lr' key: 3 mask=1 peak: 2 task=a monkey=b author: Ann bypass=all",
        "hub_token=<HUB_TOKEN> use_auth_token=True password=None api_key='' secret_loss=0.25",
        "api_key: ${oc.env:KEY} HF_TOKEN=$HF_TOKEN api_key: ???",
        "PASSWORD_FILE=pw.txt HF_TOKEN_PATH=t PWD=/work GOOGLE_APPLICATION_CREDENTIALS=/a/b.json",
        "token = tokens[i]; api_key == other; cache_key::size",
        "token: int = tokens[i]; eos_token: str = '</s>'",
        "f(api_key=api_key, hf_token=args.token, password=getpass(), secret=os.environ[\"S\"])",
        "def f(hf_token: str, password: bytes | None): return {'Authorization': f'Bearer {t}'}",
        "usage: a.py [--hf-token HF_TOKEN] [--password PASSWORD]; --token is required",
        "HF_TOKEN: unbound variable; /run/secret: Permission denied; Bearer authentication",
        "HF_TOKEN= is empty; --use-token --lr 1 --use_auth_token data.json",
        "http://host:8080/a@b tcp://[::1]:29500 ssh://git@host:22/r hf://datasets/a@main",
        "docker://ubuntu:22.04@sha256:~ redis://a:1,b@c",
        "hf_hub_download sk-learn-baseline-for-comparison task-~ ASIAN_LANGUAGES_BENCHMARK",
        "token_id=\033[36m12\033[0m",
        "api_key\033[",
        "api_key",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        check(rows[i], rows[i]);
}

static void test_which_variables_are_secret(void **state) {
    static const struct {
        const char *name, *value;
        bool is_secret;
    } rows[] = {
        {"DB_PASSWD", "letmein", true},
        {"MYSQL_PWD", "letmein", true},
        {"OPENAI_APIKEY", "letmein", true},
        {"HF_TOKEN_WRITE", "letmein", true},
        {"WANDB_KEY", "letmein", true},
        {"GITHUB_PAT", "letmein", true},
        {"GOOGLE_CREDENTIALS", "letmein", true},
        {"MLFLOW_TRACKING_TOKEN", "letmein", true},
        {"VENDOR_KEY", "~", true},
        {"VENDOR_KEY", "123e4567-e89b-12d3-a456-426614174000", true},
        {"VENDOR_KEY", "correcthorse9battery", true},
        {"VENDOR_KEY", "f1_macro"},
        {"SWEEP_KEY", "llama3-8b-instruct-2024"},
        {"PWD", "/tmp/^/^"},
        {"LABEL_KEY", "sentiment"},
        {"PAD_TOKEN", "<|endoftext|>"},
        {"TOKEN_BUDGET", "1000000"},
        {"TOKEN_COLUMN", "input_ids"},
        {"TOKENIZER_NAME", "bert-base-uncased"},
        {"SSH_KEY", "/home/me/.ssh/id_rsa"},
        {"SSH_AUTH_SOCK", "/tmp/ssh-^/agent"},
        {"USE_AUTH_TOKEN", "always"},
        {"SECRET_NAME", "training"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        g_autofree char *value = with_keys(rows[i].value);
        g_autofree char *variable = g_strconcat(rows[i].name, "=", value, NULL);
        g_autoptr(Secrets) secrets = secrets_new(&variable, 1);
        g_autofree char *masked = secrets_mask_text(secrets, value);
        if (!g_str_equal(masked, rows[i].is_secret ? SECRET_MASK : value))
            fail_msg("%s is shown as %s", variable, masked);
    }
}

static void test_a_line_of_many_clues_takes_linear_time(void **state) {
    static const char *const pieces[] = {"{\"token\":12},", "key",  "key_",    "key.",
                                         "a://b:",          "sk-",  "token='", "key   ",
                                         "token=a,",        "AKIAa"};
    for (size_t i = 0; i < G_N_ELEMENTS(pieces); i++) {
        g_autoptr(GString) line = g_string_new(NULL);
        while (line->len < 500000)
            g_string_append(line, pieces[i]);
        g_string_append_printf(line, "\napi_key=%0300d", 1);
        clock_t start = clock();
        g_autofree char *masked = secrets_mask_text(NULL, line->str);
        if (clock() - start > 5 * CLOCKS_PER_SEC)
            fail_msg("%s is slow", pieces[i]);
        assert_true(g_str_has_suffix(masked, "\napi_key=***"));
    }
}

static void test_a_command(void **state) {
    char *words[] = {"train",
                     "--password",
                     "a b",
                     "--api-key=c d",
                     "--tokenizer",
                     "gpt2",
                     "hf_abcdef123",
                     "--token",
                     "as-flag",
                     "as-flag.txt",
                     "--metric-key",
                     "f1_macro",
                     "--use-token",
                     "data.json",
                     "db://u:in-a-url@h",
                     "hf_token=set-by-hydra"};
    g_autoptr(Secrets) secrets = known();
    secrets_add_command(secrets, words, G_N_ELEMENTS(words));
    g_auto(GStrv) masked = secrets_mask_command(secrets, words, G_N_ELEMENTS(words));
    g_autofree char *joined = g_strjoinv(" ", masked);
    assert_string_equal(joined,
                        "train --password *** --api-key=*** --tokenizer gpt2 *** --token *** "
                        "***.txt --metric-key f1_macro --use-token data.json db://u:***@h "
                        "hf_token=***");
    g_autofree char *printed = secrets_mask_text(secrets, "as-flag in-a-url set-by-hydra f1_macro");
    assert_string_equal(printed, "*** *** *** f1_macro");
}

static void test_logins_and_webhooks(void **state) {
    char *variables[] = {"CHAT_WEBHOOK_URL=https://chat.example/hooks/abcdefghijklmnop",
                         "WEBHOOK_BASE=https://chat.example/api/v1"};
    char *words[] = {"sh", "-c",
                     "curl -s -u me:hunter-two x; docker login -u me -p 'opensesame' r; "
                     "docker run -u trainer:trainers -p 8080:8080 i; curl -u me:$FROM_ENV y"};
    g_autoptr(Secrets) secrets = secrets_new(variables, G_N_ELEMENTS(variables));
    secrets_add_command(secrets, words, G_N_ELEMENTS(words));
    g_auto(GStrv) masked = secrets_mask_command(secrets, words, G_N_ELEMENTS(words));
    assert_string_equal(masked[2],
                        "curl -s -u me:*** x; docker login -u me -p '***' r; "
                        "docker run -u trainer:trainers -p 8080:8080 i; curl -u me:$FROM_ENV y");
    g_autofree char *printed = secrets_mask_text(
        secrets, "https://chat.example/hooks/abcdefghijklmnop https://chat.example/api/v1");
    assert_string_equal(printed, "https://chat.example/*** https://chat.example/api/v1");
}

static void test_a_report_stays_json(void **state) {
    static const char *const rows[][2] = {
        {"{\"sort_key\":\"id\",\"token\":\"Paris\",\"accuracy\":0.1}", NULL},
        {"{\"api_key\":1234567,\"door\":314159}", NULL},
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

static void test_a_report_does_not_outgrow_its_limit(void **state) {
    g_autoptr(GString) report = g_string_new("[");
    for (int i = 0; i < 200000; i++)
        g_string_append(report, "0.1,");
    g_string_append(report, "\"hf_abcdef123\"]");
    g_autoptr(Secrets) secrets = known();
    g_autoptr(GString) masked = note_mask(secrets, report->str, report->len);
    assert_true(masked->len < report->len);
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

static void test_a_private_key_may_come_line_by_line(void **state) {
    static const char *const lines[] = {PEM("BEGIN") "\n", "abcd\n", "ef==\n", PEM("END") "\n",
                                        "done\n"};
    g_autoptr(GString) all = g_string_new(NULL);
    struct transcript transcript;
    transcript_init(&transcript, collect, all);
    for (size_t i = 0; i < G_N_ELEMENTS(lines); i++)
        transcript_add(&transcript, 0, false, lines[i], strlen(lines[i]));
    assert_string_equal(all->str, PEM("BEGIN") "\n***\n***\n" PEM("END") "\ndone\n");
    transcript_clear(&transcript);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_known_values_are_masked),
        cmocka_unit_test(test_printed_pairs_are_masked),
        cmocka_unit_test(test_urls_and_headers_are_masked),
        cmocka_unit_test(test_well_known_formats_are_masked),
        cmocka_unit_test(test_a_private_key_is_masked),
        cmocka_unit_test(test_training_output_is_left_alone),
        cmocka_unit_test(test_which_variables_are_secret),
        cmocka_unit_test(test_a_line_of_many_clues_takes_linear_time),
        cmocka_unit_test(test_a_command),
        cmocka_unit_test(test_logins_and_webhooks),
        cmocka_unit_test(test_a_report_stays_json),
        cmocka_unit_test(test_a_report_does_not_outgrow_its_limit),
        cmocka_unit_test(test_no_cut_lets_a_part_of_a_secret_out),
        cmocka_unit_test(test_a_private_key_may_come_line_by_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
