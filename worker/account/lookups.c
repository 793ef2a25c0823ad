#include "worker/account/lookups.h"

#include <errno.h>
#include <unistd.h>

#include "os/background.h"
#include "worker/account/folder.h"

/* Its thread touches only the last four. */
struct lookup {
    struct agent_services *services;
    lookup_done_fn *done;
    uint64_t key;
    GPtrArray *orders;
    struct background *thread;

    char *name;
    struct account *account;
    int result;
    struct muster_error err;
};

static void look_up(void *self) {
    struct lookup *lookup = self;
    lookup->result = account_look_up(lookup->name, &lookup->account, &lookup->err);
}

static void on_looked_up(void *self) {
    struct lookup *lookup = self;
    struct agent_services *services = lookup->services;
    g_queue_remove(&services->lookups, lookup);
    if (lookup->account && !services->accounts &&
        !(services->accounts = accounts_folder_open(services->options->state_dir, &lookup->err))) {
        g_clear_pointer(&lookup->account, account_free);
        lookup->result = -EAGAIN;
    }
    lookup->done(services, lookup->orders, g_steal_pointer(&lookup->account), lookup->result,
                 lookup->err.message);
}

static void lookup_free(void *self) {
    struct lookup *lookup = self;
    g_ptr_array_unref(lookup->orders);
    account_free(lookup->account);
    g_free(lookup->name);
    g_free(lookup);
}

static bool needs_account(const Wire__Message *order) {
    return order->body_case == WIRE__MESSAGE__BODY_PREPARE && order->prepare->spec &&
           *order->prepare->spec->account && geteuid() == 0;
}

bool lookups_hold(struct agent_services *services, uint64_t key, const Wire__Message *order,
                  lookup_done_fn *done) {
    static const struct background_task task = {look_up, on_looked_up, lookup_free};
    for (GList *at = services->lookups.head; at; at = at->next) {
        struct lookup *lookup = at->data;
        if (lookup->key != key)
            continue;
        g_ptr_array_add(lookup->orders, message_copy(&order->base));
        return true;
    }
    if (!needs_account(order))
        return false;
    g_autoptr(GPtrArray) orders = g_ptr_array_new_with_free_func(message_free);
    g_ptr_array_add(orders, message_copy(&order->base));
    struct lookup *lookup = g_new(struct lookup, 1);
    *lookup = (struct lookup){services, done, key, g_ptr_array_ref(orders),
                              .name = g_strdup(order->prepare->spec->account)};
    struct muster_error err;
    struct background *thread = background_start(services->base, &task, lookup, &err);
    if (!thread) {
        done(services, orders, NULL, -EAGAIN, err.message);
        return true;
    }
    lookup->thread = thread;
    g_queue_push_tail(&services->lookups, lookup);
    return true;
}

void lookups_drop(struct agent_services *services) {
    for (struct lookup *lookup; (lookup = g_queue_pop_head(&services->lookups));)
        background_abandon(lookup->thread);
}
