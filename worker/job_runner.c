#include "worker/job_runner.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <unistd.h>

#include "common/text.h"
#include "os/clock.h"
#include "os/files.h"
#include "os/log.h"
#include "os/random.h"
#include "os/socket.h"
#include "store/service.h"
#include "store/voucher.h"
#include "worker/account/folder.h"
#include "worker/adapter.h"
#include "worker/core/job/events.h"
#include "worker/frameworks/deepspeed.h"
#include "worker/machine/limits.h"
#include "worker/machine/task.h"
#include "worker/machine/write_watch.h"
#include "worker/rank/checkpoint_probe.h"
#include "worker/rank/environment.h"
#include "worker/rank/notice_file.h"
#include "worker/rank/outbox.h"

struct job_runner *job_runner_new(struct agent_services *services, const Wire__Prepare *prepare,
                                  struct account *account) {
    const Wire__JobSpec *spec = prepare->spec;
    struct job_settings settings = {prepare->job,          spec->notice_signal, spec->grace,
                                    spec->startup_timeout, spec->hang_timeout,  *spec->code_id};
    struct job_runner *runner = g_new0(struct job_runner, 1);
    runner->services = services;
    runner->job = local_host_add_job(&services->host, &settings, runner);
    runner->prepare = message_copy(&prepare->base);
    runner->account = account;
    /* An account may have kept its last folder from being removed, so root never takes that again.
     */
    runner->dir = account
                      ? g_strdup_printf("%s/%016" PRIx64, services->accounts->jobs_dir, random_id())
                      : g_strdup_printf("%s/%016" PRIx64, services->jobs_dir, prepare->job);
    runner->notice_file = g_build_filename(runner->dir, "notice.json", NULL);
    runner->argv = message_strings(spec->argv, spec->n_argv);
    runner->env =
        environment_for_job(prepare, account, services->options->name, runner->notice_file);
    int r = folder_make(runner->dir);
    if (r < 0)
        log_line("cannot make %s: %s; job %u gets no notice or error files", runner->dir,
                 g_strerror(-r), prepare->job_id);
    if (services->adapter->open_job)
        runner->adapter_context =
            services->adapter->open_job(services->adapter_context, runner->job,
                                        runner->prepare->spec, runner->dir, &runner->env);
    return runner;
}

static void remove_leftovers(const struct job_runner *runner) {
    if (runner->start && runner->start->node_count == 1)
        deepspeed_remove_buffers(runner->start->store_address, runner->store_port);
}

void job_runner_free(struct job_runner *runner) {
    remove_leftovers(runner);
    if (runner->adapter_context && runner->services->adapter->close_job)
        runner->services->adapter->close_job(runner->adapter_context);
    checkpoint_probe_free(runner->probe);
    store_service_stop(runner->store);
    voucher_free(runner->voucher);
    g_clear_pointer(&runner->write_watch, write_watch_free);
    remove_tree(runner->dir);
    g_clear_pointer(&runner->start, message_free);
    message_free(runner->prepare);
    g_strfreev(runner->argv);
    g_strfreev(runner->env);
    g_free(runner->dir);
    g_free(runner->notice_file);
    g_free(runner->working_path);
    g_free(runner->interface);
    account_free(runner->account);
    g_free(runner);
}

/* An account gets a copy of its own, since Python writes beside them. */
const char *job_runner_hooks_parent(const struct job_runner *runner) {
    return runner->account ? runner->dir : runner->services->jobs_dir;
}

void job_runner_open_folder(struct job_runner *runner) {
    int r = runner->account ? account_open_job_folder(runner->account, runner->dir) : 0;
    if (r == 0)
        return;
    g_autofree char *trouble =
        g_strdup_printf("cannot give %s to the job's account: %s; its ranks get no hooks, and no "
                        "notice or error files",
                        runner->dir, g_strerror(-r));
    job_runner_send_remark(runner, 0, WIRE__OUTPUT__SPEAKER__AGENT, trouble);
}

char *job_runner_resolve(const struct job_runner *runner, const char *path) {
    return runner->working_path && *path ? g_canonicalize_filename(path, runner->working_path)
                                         : g_strdup(path);
}

/* Gloo takes an interface's first address, and ranks must agree on its family. gVisor lists the
 * addresses in random order, so there PyTorch is left to go by the host's name. */
static char *interface_for_gloo(const struct job_runner *runner, const char *address) {
    bool is_needed = runner->adapter_context && runner->services->adapter->needs_interface;
    g_autofree char *name = address_interface(address);
    if (name && !is_needed && task_is_under_gvisor() && interface_has_both_families(name))
        return NULL;
    return g_steal_pointer(&name);
}

static struct vouch_key generation_key(const struct job_runner *runner) {
    const char *seal = runner->start->seal;
    g_autofree char *name =
        g_strdup_printf("store %" PRIx64 " %d", runner->start->job, runner->start->generation);
    GHmac *hmac = g_hmac_new(G_CHECKSUM_SHA256, (const guchar *)seal, strlen(seal));
    struct vouch_key key;
    g_hmac_update(hmac, (const guchar *)name, -1);
    g_hmac_get_digest(hmac, key.bytes, &(gsize){sizeof key.bytes});
    g_hmac_unref(hmac);
    return key;
}

/* The store's own host may need it too, if its ranks call by way of a gateway. */
static void begin_vouching(struct job_runner *runner) {
    g_clear_pointer(&runner->voucher, voucher_free);
    if (!runner->start->vouches || !runner->store_port)
        return;
    struct vouch_key key = generation_key(runner);
    runner->voucher = voucher_new(runner->services->base, runner->start->store_address,
                                  runner->store_port, account_uid(runner->account), &key);
}

void job_runner_start(struct job_runner *runner, const Wire__Start *start) {
    remove_leftovers(runner);
    if (!runner->start || !g_str_equal(runner->start->address, start->address)) {
        g_free(runner->interface);
        runner->interface = interface_for_gloo(runner, start->address);
    }
    g_clear_pointer(&runner->start, message_free);
    g_clear_pointer(&runner->write_watch, write_watch_free);
    job_runner_close_store(runner);
    runner->start = message_copy(&start->base);
    runner->started_ms = clock_now_ms();
    runner->store_port = (uint16_t)start->store_port;
    begin_vouching(runner);
    runner->oom_kills_before = limits_oom_kills("/");
    notice_file_reset(runner->notice_file);
    log_line("job %u: starting %d rank%s of %d, from rank %d, in generation %d",
             runner->prepare->job_id, start->slots, plural(start->slots), start->world_size,
             start->first_rank, start->generation);
}

static int start_store(struct job_runner *runner, struct muster_error *err) {
    const Wire__Start *start = runner->start;
    const struct agent_options *options = runner->services->options;
    struct endpoint endpoint = {.port = options->store_port};
    g_strlcpy(endpoint.host, start->address, sizeof endpoint.host);
    int fd = endpoint.port ? endpoint_listen(&endpoint, err)
                           : endpoint_listen_as(start->address, &endpoint, err);
    if (fd < 0)
        return fd;
    g_auto(GStrv) allowed = message_strings(start->store_clients, start->n_store_clients);
    struct packed_peers others = {start->other_store_clients.data, start->other_store_clients.len,
                                  .is_ipv6 = strchr(start->store_address, ':')};
    struct vouching vouching = {generation_key(runner), start->vouches};
    runner->store = store_service_start(fd, allowed, &others, options->store_allow,
                                        account_uid(runner->account),
                                        start->node_count > 1 ? &vouching : NULL, err);
    runner->store_port = endpoint.port;
    if (runner->store)
        begin_vouching(runner);
    return runner->store ? 0 : -EIO;
}

void job_runner_open_store(struct job_runner *runner) {
    struct muster_error err;
    int r = start_store(runner, &err);
    if (r == 0)
        return;
    muster_error_prepend(&err, "cannot open the store");
    local_job_spawn_failed(runner->job, NULL, err.message, 0);
}

void job_runner_close_store(struct job_runner *runner) {
    g_clear_pointer(&runner->store, store_service_stop);
}

static void on_written(void *self) {
    struct job_runner *runner = self;
    g_clear_pointer(&runner->write_watch, write_watch_free);
    local_job_saw_write(runner->job);
    services_wake(runner->services);
}

void job_runner_watch_writes(struct job_runner *runner) {
    const Wire__JobSpec *spec = runner->prepare->spec;
    g_autofree char *path = job_runner_resolve(runner, spec->grow_after);
    if (!runner->write_watch && !runner->job->saw_write)
        runner->write_watch = write_watch_new(runner->services->base, runner->account, path,
                                              spec->settle, on_written, runner);
}

void job_runner_write_notice(struct job_runner *runner, int64_t due_ms) {
    int64_t deadline_ms = clock_to_wall_ms(due_ms);
    g_autofree char *valid = g_utf8_make_valid(runner->job->reset_cause, -1);
    json_auto_t *notice = json_pack(
        "{s:s, s:s, s:f, s:i}", "reason", valid, "deadline", timestamp_format(deadline_ms).text,
        "deadline_unix", (double)deadline_ms / 1000, "generation", runner->job->generation);
    g_autofree char *text = json_dumps(notice, JSON_REAL_PRECISION(13));
    int r = notice_file_write(runner->notice_file, text, account_uid(runner->account));
    if (r == 0)
        return;
    g_autofree char *trouble = g_strdup_printf(
        "cannot write the notice file %s: %s; ranks get only the signal until the agent's "
        "--state-dir can be written",
        runner->notice_file, r == -EINPROGRESS ? "its disk is slow" : g_strerror(-r));
    log_line("job %u: %s", runner->prepare->job_id, trouble);
    job_runner_send_remark(runner, runner->job->generation, WIRE__OUTPUT__SPEAKER__AGENT, trouble);
}

void job_runner_send(struct job_runner *runner, Wire__Output *output) {
    output->job = runner->prepare->job;
    outbox_add(runner->services->outbox, output);
    local_job_output_queued(runner->job, output->sequence);
}

void job_runner_send_remark(struct job_runner *runner, int generation, int rank, const char *text) {
    g_autofree char *line = g_strdup_printf("[muster: %s]\n", text);
    Wire__Output output = WIRE__OUTPUT__INIT;
    output.generation = generation;
    output.rank = rank;
    output.is_stderr = true;
    output.lines = (ProtobufCBinaryData){strlen(line), (uint8_t *)line};
    job_runner_send(runner, &output);
}

void job_runner_tell_folder(struct job_runner *runner, int cause) {
    if (runner->has_told_folder)
        return;
    runner->has_told_folder = true;
    char own[PATH_MAX];
    const char *instead = getcwd(own, sizeof own) ?: "the agent's folder";
    if (runner->account)
        instead = "the account's home, or else in /";
    g_autofree char *raw =
        g_strdup_printf("ranks on this host run in %s, since they cannot enter %s: %s; to choose, "
                        "start the job from a folder that it has, or give --working-dir",
                        instead, runner->prepare->spec->dir, g_strerror(cause));
    g_autofree char *text = text_one_line(raw);
    job_runner_send_remark(runner, MAX(runner->job->generation, 0), WIRE__OUTPUT__SPEAKER__AGENT,
                           text);
}
