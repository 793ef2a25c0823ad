/* A rank that makes the libmuster calls that a test tells it to, over the abstract socket named by
 * its argument. A command is a line of words, and runs on a thread of its own. Its reply is
 * "VERB RESULT TEXT", where TEXT is muster_last_error after a failure. Hooks report as "ran ...".
 */
#include <errno.h>
#include <locale.h>
#include <muster.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORDS_MAX 32
#define COUNT(array) (sizeof(array) / sizeof *(array))

struct command {
    char *words[WORDS_MAX];
    size_t count;
    char text[512];
};

struct hook {
    char name[32], conduct[32];
};

static struct muster *muster;
static int test_fd;
static struct hook hooks[16];
static atomic_size_t hook_count;
static _Atomic int64_t collectives;

static int64_t number(const struct command *command, int index) {
    return strtoll(command->words[index], NULL, 10);
}

/* "*N" stands for a JSON string of N bytes. */
static char *expand(const char *word) {
    if (word[0] != '*')
        return strdup(word);
    size_t size = strtoul(word + 1, NULL, 10);
    char *text = memset(calloc(size + 1, 1), 'x', size);
    text[0] = text[size - 1] = '"';
    return text;
}

static int do_open(struct command *command) {
    return muster_open(&muster);
}

static int do_free(struct command *command) {
    muster_free(muster);
    muster = NULL;
    return 0;
}

static int do_exit(struct command *command) {
    do_free(command);
    exit(0);
}

static int do_join(struct command *command) {
    const struct muster_view *view;
    int r = muster_join(muster, &view);
    if (r < 0)
        return r;
    const char *const *variable = view->variables;
    while (strncmp(*variable, "RANK=", 5) != 0)
        variable++;
    snprintf(command->text, sizeof command->text, "%d %d %d %d %d %d %d %d %s", view->generation,
             view->rank, view->world_size, view->local_rank, view->local_size, view->node_rank,
             view->node_count, view->device, *variable + 5);
    return 0;
}

static int do_keep_home_ranks(struct command *command) {
    return muster_keep_home_ranks(muster);
}

static int do_keep_size(struct command *command) {
    return muster_keep_size(muster, (int)number(command, 1));
}

static int do_poll(struct command *command) {
    return muster_poll(muster);
}

static int do_readable(struct command *command) {
    return poll(&(struct pollfd){muster_reset_fd(muster), POLLIN}, 1, (int)number(command, 1));
}

static int do_fail(struct command *command) {
    return muster_fail(muster, command->words[1], (int)number(command, 2));
}

static const char *run_hook(const struct muster_view *view, void *context) {
    struct hook *hook = context;
    dprintf(test_fd, "ran 0 %s %d %d %d %s\n", hook->name, view->generation, view->rank,
            view->world_size, view->cause);
    while (strcmp(hook->conduct, "hang") == 0 && access("release", F_OK) < 0)
        usleep(1000);
    return strcmp(hook->conduct, "fail") == 0 ? "the disk is full" : NULL;
}

static int do_hook(struct command *command) {
    size_t index = hook_count++;
    struct hook *hook = &hooks[index];
    snprintf(hook->name, sizeof hook->name, "%s", command->words[2]);
    snprintf(hook->conduct, sizeof hook->conduct, "%s", command->words[3]);
    int r = muster_add_hook(muster, number(command, 1), run_hook, hook, number(command, 4));
    return r < 0 ? r : (int)index;
}

static int do_unhook(struct command *command) {
    muster_remove_hook(muster, run_hook, &hooks[number(command, 1)]);
    return 0;
}

static int do_allow(struct command *command) {
    muster_set_return_timeout(muster, number(command, 1));
    return 0;
}

static int do_set(struct command *command) {
    char *value = expand(command->count > 2 ? command->words[2] : "");
    char *key = expand(command->words[1]);
    int r = muster_store_set(muster, key, value, strlen(value));
    free(key);
    free(value);
    return r;
}

static int do_get(struct command *command) {
    void *value;
    size_t size;
    int r = muster_store_get(muster, command->words[1], number(command, 2), &value, &size);
    if (r < 0)
        return r;
    snprintf(command->text, sizeof command->text, "%s", (char *)value);
    free(value);
    return (int)size;
}

static int do_add(struct command *command) {
    int64_t total;
    int r = muster_store_add(muster, command->words[1], number(command, 2), &total);
    return r < 0 ? r : (int)total;
}

static int do_wait(struct command *command) {
    return muster_store_wait(muster, (const char **)command->words + 2, command->count - 2,
                             number(command, 1));
}

static int do_barrier(struct command *command) {
    return muster_barrier(muster, number(command, 1));
}

static int do_beat(struct command *command) {
    muster_heartbeat(muster, number(command, 1));
    return 0;
}

static int do_pause(struct command *command) {
    muster_watch_pause(muster, number(command, 1));
    return 0;
}

static int do_resume(struct command *command) {
    muster_watch_resume(muster);
    return 0;
}

/* A negative count stands for a callback that is stuck. */
static int64_t count_collectives(void *context) {
    dprintf(test_fd, "probed 0 \n");
    while (collectives < 0)
        usleep(1000);
    return collectives;
}

static int do_progress(struct command *command) {
    collectives = number(command, 1);
    muster_set_progress(muster, count_collectives, NULL);
    return 0;
}

/* Takes a locale, then names and values in turn. */
static int do_report(struct command *command) {
    const char *names[WORDS_MAX];
    double values[WORDS_MAX];
    size_t count = 0;
    for (size_t i = 2; i + 1 < command->count; i += 2, count++) {
        names[count] = command->words[i];
        values[count] = strtod(command->words[i + 1], NULL);
    }
    if (!setlocale(LC_NUMERIC, command->words[1]))
        return muster_set_last_error(-ENOENT, "no such locale");
    int r = muster_report(muster, names, values, count);
    snprintf(command->text, sizeof command->text, "%.1f", 0.5);
    setlocale(LC_NUMERIC, "C");
    return r;
}

static int do_json(struct command *command) {
    return muster_report_json(muster, command->words[1]);
}

static int do_dataset(struct command *command) {
    return muster_report_dataset(muster, command->words[1], command->words[2]);
}

static int do_result(struct command *command) {
    char *json = expand(command->words[1]);
    int r = muster_set_result(muster, json);
    free(json);
    return r;
}

static int do_begin(struct command *command) {
    return muster_guard_begin(muster);
}

static int do_end(struct command *command) {
    return muster_guard_end(muster);
}

static struct sockaddr_in loopback(int64_t port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

static int do_connect(struct command *command) {
    struct sockaddr_in address = loopback(number(command, 1));
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    return fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -errno : fd;
}

static int do_listen(struct command *command) {
    struct sockaddr_in address = loopback(0);
    int fd = socket(AF_INET, SOCK_STREAM | (number(command, 1) ? SOCK_NONBLOCK : 0), 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, 8) < 0)
        return -errno;
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    snprintf(command->text, sizeof command->text, "%d", ntohs(address.sin_port));
    return fd;
}

static int do_accept(struct command *command) {
    int listener = (int)number(command, 1);
    poll(&(struct pollfd){listener, POLLIN}, 1, -1);
    int fd = accept(listener, NULL, NULL);
    return fd < 0 ? -errno : fd;
}

static int do_read(struct command *command) {
    return (int)read((int)number(command, 1), command->text, 1);
}

static int do_replace(struct command *command) {
    return dup2((int)number(command, 1), (int)number(command, 2));
}

/* Returns how many calls the child was refused. */
static int do_fork(struct command *command) {
    pid_t child = fork();
    if (child == 0) {
        const struct muster_view *view;
        struct muster *second;
        muster_heartbeat(muster, 1);
        muster_watch_pause(muster, -1);
        int refused = (muster_join(muster, &view) == -ECHILD) +
                      (muster_fail(muster, "in the child", 0) == -ECHILD) +
                      (muster_store_set(muster, "child", "", 0) == -ECHILD) +
                      (muster_set_result(muster, "0") == -ECHILD) +
                      (muster_open(&second) == -EBUSY);
        muster_free(muster);
        _exit(refused);
    }
    int status;
    waitpid(child, &status, 0);
    return WEXITSTATUS(status);
}

#define VERB(name)                                                                                 \
    { #name, do_##name }
static const struct {
    const char *name;
    int (*run)(struct command *command);
} verbs[] = {
    VERB(open),      VERB(free),     VERB(exit),   VERB(join),
    VERB(poll),      VERB(readable), VERB(fail),   VERB(hook),
    VERB(unhook),    VERB(set),      VERB(get),    VERB(add),
    VERB(wait),      VERB(barrier),  VERB(beat),   VERB(pause),
    VERB(resume),    VERB(progress), VERB(report), VERB(json),
    VERB(dataset),   VERB(result),   VERB(begin),  VERB(end),
    VERB(connect),   VERB(listen),   VERB(accept), VERB(read),
    VERB(replace),   VERB(fork),     VERB(allow),  VERB(keep_home_ranks),
    VERB(keep_size),
};

static void *obey(void *line) {
    struct command command = {0};
    for (char *rest = line, *word; (word = strtok_r(rest, " \n", &rest));)
        command.words[command.count++] = word;
    for (size_t i = 0; command.count > 0 && i < COUNT(verbs); i++) {
        if (strcmp(verbs[i].name, command.words[0]) == 0) {
            int r = verbs[i].run(&command);
            dprintf(test_fd, "%s %d %s\n", verbs[i].name, r,
                    r < 0 ? muster_last_error() : command.text);
        }
    }
    free(line);
    return NULL;
}

int main(int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", argv[1]);
    test_fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(test_fd, (struct sockaddr *)&address, sizeof(sa_family_t) + 1 + length) < 0)
        return EXIT_FAILURE;
    const char *host = getenv("MUSTER_HOST");
    dprintf(test_fd, "hello %d %s\n", getpid(), host ? host : "");
    FILE *commands = fdopen(test_fd, "r");
    for (char line[512]; fgets(line, sizeof line, commands);) {
        pthread_t thread;
        pthread_create(&thread, NULL, obey, strdup(line));
        pthread_detach(thread);
    }
    _exit(EXIT_FAILURE);
}
