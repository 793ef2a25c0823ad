#include "store/service.h"

#include <errno.h>
#include <glib.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "os/cleanup.h"
#include "os/process.h"
#include "store/server.h"

#define LOOP_DESCRIPTORS 8

/* Between start and stop, only the thread touches the loop and the server. */
struct store_service {
    struct event_base *base;
    struct store_server *server;
    int stop_fd;
    struct event *stop;
    pthread_t thread;
};

static void on_stop(evutil_socket_t fd, short what, void *base) {
    event_base_loopbreak(base);
}

static void *run_loop(void *base) {
    pthread_setname_np(pthread_self(), "store");
    event_base_dispatch(base);
    return NULL;
}

static int start_thread(struct store_service *service) {
    /* A thread inherits its mask, so there is no moment at which it could take a signal. */
    sigset_t before = signals_block_all();
    int r = pthread_create(&service->thread, NULL, run_loop, service->base);
    signals_restore(&before);
    return -r;
}

static int service_open(struct store_service *service, int *listen_fd, char *const *allowed,
                        const struct packed_peers *others, char *const *guests, uid_t user,
                        const struct vouching *vouching, struct muster_error *err) {
    /* libevent would end the process rather than fail. */
    if (descriptors_check(LOOP_DESCRIPTORS, err) < 0)
        return -EMFILE;
    service->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (service->stop_fd < 0 || !(service->base = event_base_new()))
        return muster_error_errno(err, errno, "cannot make an event loop");
    service->stop = event_new(service->base, service->stop_fd, EV_READ, on_stop, service->base);
    if (event_add(service->stop, NULL) < 0)
        return muster_error_errno(err, errno, "cannot make an event loop");
    struct allow_list *list = NULL, *guest_list = NULL;
    int r = allowed ? allow_list_parse(allowed, &list, err) : 0;
    if (r < 0 || (guests && (r = allow_list_parse(guests, &guest_list, err)) < 0)) {
        allow_list_free(list);
        return r;
    }
    if (list && others)
        allow_list_add_packed(list, others);
    service->server = store_server_new(service->base, g_steal_fd(listen_fd), list, guest_list,
                                       store_default_limits());
    store_server_admit_user(service->server, user);
    if (vouching)
        store_server_take_vouchers(service->server, vouching);
    r = start_thread(service);
    return r < 0 ? muster_error_errno(err, -r, "cannot start a thread") : 0;
}

static void service_free(struct store_service *service) {
    store_server_free(service->server);
    g_clear_pointer(&service->stop, event_free);
    g_clear_pointer(&service->base, event_base_free);
    muster_close(&service->stop_fd);
    g_free(service);
}

struct store_service *store_service_start(int listen_fd, char *const *allowed,
                                          const struct packed_peers *others, char *const *guests,
                                          uid_t user, const struct vouching *vouching,
                                          struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = listen_fd;
    struct store_service *service = g_new0(struct store_service, 1);
    service->stop_fd = -1;
    if (service_open(service, &fd, allowed, others, guests, user, vouching, err) < 0) {
        muster_error_prepend(err, "starting the store");
        g_clear_pointer(&service, service_free);
    }
    return service;
}

void store_service_stop(struct store_service *service) {
    if (!service)
        return;
    eventfd_write(service->stop_fd, 1);
    pthread_join(service->thread, NULL);
    service_free(service);
}

int store_check_allowed(const char *text, struct muster_error *err) {
    struct allow_list *list = NULL;
    int r = allow_list_parse((char *[]){(char *)text, NULL}, &list, err);
    allow_list_free(list);
    return r;
}
