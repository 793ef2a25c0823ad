/* The files of this folder define the product's own interfaces to time, links, processes, GPUs and
 * storage, so the linker takes them in place of the real ones. This is their other side. */
#pragma once

#include "tests/sim/world.h"

/* No real descriptor or process has these numbers, so a stray system call harms nothing. */
#define FAKE_FD (1 << 30)
#define FIRST_PID 5000000

/* loop.c */

/* One daemon's event loop. */
struct event_base {
    const char *name;
    struct machine *machine; /* NULL on the head node. */
    const struct actor *actor;
    struct standby *standby;        /* Whose it is, or NULL. */
    void (*on_exit)(void *context); /* After the callback that broke the loop. Or NULL. */
    bool is_broken;
    bool is_killed; /* Its daemon is only being freed, and nothing that it does takes effect. */
    GQueue active, signals;
    struct alarm turn;
};

/* The loop whose callback is running. */
extern struct event_base *running_loop;

struct event_base *loop_new(const char *name, struct machine *machine, const struct actor *actor);
/* Precedes each call into its daemon. */
void loop_enter(struct event_base *loop);
/* After each step of the engine. */
void loop_leave(void);
void loop_signal(struct event_base *loop, int signo);

/* files.c and database.c */

void files_begin(void);
bool files_exist_below(const char *folder);
void database_begin(void);
void database_back_up(void);
/* While the coordinator is down. Without a backup the journal is then empty. */
void database_put_back(void);

/* etcd.c */

void etcd_begin(void);

/* link.c */

void links_begin(void);
/* Loses what is on the way. Each end hears of it in its own time. */
void connection_break(struct tcp_connection *connection);

/* bulk.c */

void bulk_begin(void);

/* supervisor.c: what a trainer's keeper tells the agent. */

enum news { NEWS_HELD, NEWS_RUNNING, NEWS_SPAWN_ERROR, NEWS_EXITED, NEWS_GONE };

void keeper_report(struct trainer *trainer, int64_t delay_ms, enum news news, int code, int signo);
void keeper_pass_output(struct trainer *trainer, bool is_stderr, const char *text);

/* exit_notifier.c */

/* Has it speak if the agent and all its processes are gone. */
void exit_notifier_consider(struct machine *machine);

/* channel.c */

extern const struct library libmuster;
void channels_begin(void);
/* NULL if there is none of that name. */
struct channel *channel_find(const char *name, struct trainer *trainer);
void libmuster_fail_hook(struct trainer *trainer);
void libmuster_call_cache(struct trainer *trainer, const Rank__CacheCall *call);

/* hooks.c */

void hook_pages_begin(void);
/* `setup` is what the trainer has in KEEPER_HOOK_VARIABLE, or NULL. */
void hook_page_attach(const char *setup, struct trainer *trainer);

/* horovod.c */

extern const struct library horovod;

/* hardware.c */

void gpu_break(struct machine *machine, int index);

/* store.c */

void stores_begin(void);
/* For a socket from endpoint_listen that has a free port. */
int port_of_listener(int fd);
const struct store_service *store_at(const char *address, int port);
bool store_is_open(const struct store_service *store);

/* discovery.c */

void discovery_note_change(void);
