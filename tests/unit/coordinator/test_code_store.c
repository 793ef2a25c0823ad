/* Transfers of code that no command or agent of ours would ask a real coordinator for. */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

#include "coordinator/access/tokens.h"
#include "coordinator/code/store.h"
#include "coordinator/coordinator.h"
#include "os/files.h"
#include "tests/unit/unit.h"

#define POOL_TOKEN "a token"
#define BYTES "not even an archive"
#define SIZE (sizeof BYTES - 1)

struct scene {
    struct event_base *base;
    struct coordinator_options options;
    struct coordinator *coordinator;
    const struct pool *pool;
    int fd;
    struct code_id id;
};

static int set_up(void **state) {
    struct scene *scene = *state = g_new0(struct scene, 1);
    struct muster_error err;
    scene->base = event_base_new();
    scene->options = (struct coordinator_options){{"127.0.0.1"},
                                                  POOL_TOKEN,
                                                  g_dir_make_tmp("code-XXXXXX", NULL),
                                                  .host_timeout_ms = MINUTE_MS,
                                                  .lease_ms = HOUR_MS};
    assert_int_equal(coordinator_new(scene->base, &scene->options, &scene->coordinator, &err), 0);
    scene->pool = coordinator_pool(scene->coordinator);
    scene->fd = memfd_create("code", 0);
    assert_int_equal(write(scene->fd, BYTES, SIZE), SIZE);
    return code_find_id(scene->fd, &scene->id, &err);
}

static int tear_down(void **state) {
    struct scene *scene = *state;
    coordinator_free(scene->coordinator);
    event_base_free(scene->base);
    remove_tree(scene->options.state_dir);
    g_free((char *)scene->options.state_dir);
    close(scene->fd);
    g_free(scene);
    return 0;
}

static void on_done(const struct bulk_result *result, void *ret) {
    *(int *)ret = result->refusal ?: result->error;
}

static int transfer(struct scene *scene, const char *token, bool is_send, const char *name) {
    g_autofree char *object = g_strconcat(CODE_PREFIX, name, NULL);
    struct bulk *bulk = bulk_new_to_coordinator(scene->base, token);
    struct bulk_request request = {is_send, object, .ranges = &(struct bulk_range){0, SIZE}, 1};
    int result = 1;
    bulk_start(bulk, &(struct bulk_peer){scene->options.listen}, &request, scene->fd, MINUTE_MS,
               on_done, &result);
    while (result > 0)
        event_base_loop(scene->base, EVLOOP_ONCE);
    bulk_free(bulk);
    return result;
}

static int admit(struct scene *scene, char *account) {
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.code_id = scene->id.text;
    spec.code_size = SIZE;
    spec.account = account;
    int r;
    while ((r = code_store_admit(scene->pool->code, &spec, &(struct muster_error){0})) ==
           -EINPROGRESS)
        event_base_loop(scene->base, EVLOOP_ONCE);
    return r;
}

static char *make_token(struct scene *scene, const char *name, const char *role) {
    struct identity holder;
    struct muster_error err;
    assert_int_equal(identity_make(name, role, g_str_hash(name), &holder, &err), 0);
    assert_int_equal(tokens_create(scene->pool->tokens, &holder, "test", 1, &err), 0);
    return identity_token(&holder, POOL_TOKEN);
}

static void test_a_user_only_sends_and_only_its_own(void **state) {
    struct scene *scene = *state;
    g_autofree char *alice = make_token(scene, "alice", "user"),
                    *bob = make_token(scene, "bob", "user");
    g_autofree char *agent = make_token(scene, "host", "agent");
    g_autofree char *hers = g_strconcat(scene->id.text, "-alice", NULL);
    assert_int_equal(transfer(scene, bob, true, hers), -EPERM);
    assert_int_equal(transfer(scene, alice, true, scene->id.text), 0);
    assert_int_equal(admit(scene, "alice"), 0);
    assert_int_equal(admit(scene, "bob"), -ENODATA);
    assert_int_equal(transfer(scene, bob, false, hers), -EPERM);
    assert_int_equal(transfer(scene, alice, false, scene->id.text), -EPERM);
    assert_int_equal(transfer(scene, agent, false, hers), 0);

    tokens_revoke(scene->pool->tokens, tokens_find_named(scene->pool->tokens, "host"), 2);
    assert_int_equal(transfer(scene, agent, false, hers), -EHOSTUNREACH);
    assert_int_equal(transfer(scene, "another token", false, hers), -EHOSTUNREACH);
}

static void test_bytes_that_do_not_match_their_id_are_not_kept(void **state) {
    struct scene *scene = *state;
    assert_int_equal(pwrite(scene->fd, "!", 1, 0), 1);
    assert_int_equal(transfer(scene, POOL_TOKEN, true, scene->id.text), 0);
    assert_int_equal(admit(scene, ""), -EIO);
    assert_int_equal(admit(scene, ""), -ENODATA);
    assert_int_equal(transfer(scene, POOL_TOKEN, false, scene->id.text), -ENOENT);
}

static void test_only_an_id_names_an_archive(void **state) {
    struct scene *scene = *state;
    g_autofree char *through = g_strconcat(scene->id.text, "-/../../journal.db", NULL);
    assert_int_equal(transfer(scene, POOL_TOKEN, false, "../journal.db"), -EINVAL);
    assert_int_equal(transfer(scene, POOL_TOKEN, true, through), -EINVAL);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        TEST(test_a_user_only_sends_and_only_its_own),
        TEST(test_bytes_that_do_not_match_their_id_are_not_kept),
        TEST(test_only_an_id_names_an_archive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
