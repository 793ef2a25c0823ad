/* The load client of bench/store. It plays one pattern against a store on loopback, and prints as
 * JSON what that cost. Connecting and hanging up are not timed. */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>

#include "bench/store_patterns.h"
#include "os/process.h"

#define PATIENCE_S 60
#define EVENTS_PER_TURN 1024

struct client {
    int fd;
    struct exchange exchange;
    size_t unread;
};

static void client_send(struct client *client) {
    const GString *requests = client->exchange.requests;
    if (send(client->fd, requests->str, requests->len, MSG_NOSIGNAL) != (ssize_t)requests->len)
        err(EXIT_FAILURE, "cannot send to the store");
    client->unread = client->exchange.reply_size;
}

/* Returns whether the exchange is complete. */
static bool client_receive(struct client *client) {
    /* With the last word in front of the new bytes, a word that was cut in two comes out whole. */
    static uint8_t buffer[sizeof(int64_t) + (256 << 10)];
    struct exchange *exchange = &client->exchange;
    size_t word = sizeof exchange->last_word;
    memcpy(buffer, &exchange->last_word, word);
    ssize_t size = recv(client->fd, buffer + word, sizeof buffer - word, 0);
    if (size <= 0)
        errx(EXIT_FAILURE, "no reply: %s", size < 0 ? g_strerror(errno) : "the store hung up");
    if ((size_t)size > client->unread)
        errx(EXIT_FAILURE, "the store sent more than was asked for");
    memcpy(&exchange->last_word, buffer + size, word);
    client->unread -= size;
    if (client->unread == 0 && exchange->is_checked &&
        exchange->last_word != exchange->expected_word)
        errx(EXIT_FAILURE, "the store sent a wrong answer");
    return client->unread == 0;
}

static void client_open(struct client *client, int64_t rank, uint16_t port, int epoll_fd) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct timeval patience = {.tv_sec = PATIENCE_S};
    struct epoll_event readable = {.events = EPOLLIN, .data.ptr = client};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &readable) < 0)
        err(EXIT_FAILURE, "cannot open connection %ld", (long)rank);
    *client = (struct client){.fd = fd, .exchange = {.rank = rank, .requests = g_string_new(NULL)}};
    exchange_plan_greeting(&client->exchange);
    client_send(client);
    while (!client_receive(client))
        continue;
}

/* Waits for the store's end to close too, so that its clearing up falls into no later run. */
static void client_close(struct client *client) {
    char byte;
    if (shutdown(client->fd, SHUT_WR) < 0 || recv(client->fd, &byte, 1, 0) != 0)
        errx(EXIT_FAILURE, "the store did not hang up cleanly");
    close(client->fd);
    g_string_free(client->exchange.requests, TRUE);
}

struct run {
    const struct pattern *pattern;
    struct load load;
    int64_t unfinished;
    size_t requests_sent;
};

static void run_advance(struct run *run, struct client *client) {
    if (!run->pattern->plan(&run->load, &client->exchange)) {
        run->unfinished--;
        return;
    }
    client_send(client);
    client->exchange.index++;
    run->requests_sent += client->exchange.request_count;
}

static void run_play(struct run *run, struct client *clients, int epoll_fd) {
    run->unfinished = run->load.client_count;
    for (int64_t rank = 0; rank < run->load.client_count; rank++)
        run_advance(run, &clients[rank]);
    while (run->unfinished > 0) {
        struct epoll_event events[EVENTS_PER_TURN];
        int count = epoll_wait(epoll_fd, events, EVENTS_PER_TURN, PATIENCE_S * 1000);
        if (count == 0)
            errx(EXIT_FAILURE, "the store was silent for %d s", PATIENCE_S);
        for (int i = 0; i < count; i++)
            if (client_receive(events[i].data.ptr))
                run_advance(run, events[i].data.ptr);
    }
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    if (clock_gettime(clock, &now) < 0)
        err(EXIT_FAILURE, "cannot read a clock");
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int positive_number(const char *text, int most) {
    gint64 number;
    if (!g_ascii_string_to_signed(text, 10, 1, most, &number, NULL))
        errx(2, "'%s' is not a number from 1 to %d", text, most);
    return (int)number;
}

int main(int argc, char **argv) {
    if (argc != 6)
        errx(2, "usage: store_load PORT SERVER_PID PATTERN CLIENTS COUNT");
    uint16_t port = positive_number(argv[1], UINT16_MAX);
    clockid_t server_clock;
    if (clock_getcpuclockid(positive_number(argv[2], INT_MAX), &server_clock) != 0)
        errx(EXIT_FAILURE, "there is no process %s", argv[2]);
    struct run run = {
        .pattern = pattern_find(argv[3]),
        .load = {positive_number(argv[4], INT_MAX), positive_number(argv[5], INT_MAX), getpid()},
    };
    if (!run.pattern)
        errx(2, "there is no pattern '%s'", argv[3]);

    descriptor_limit_raise();
    int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    g_autofree struct client *clients = g_new(struct client, run.load.client_count);
    for (int64_t rank = 0; rank < run.load.client_count; rank++)
        client_open(&clients[rank], rank, port, epoll_fd);

    double start = seconds_on(CLOCK_MONOTONIC), server_start = seconds_on(server_clock);
    run_play(&run, clients, epoll_fd);
    printf("{\"requests\": %zu, \"seconds\": %.6f, \"server_cpu_seconds\": %.6f}\n",
           run.requests_sent, seconds_on(CLOCK_MONOTONIC) - start,
           seconds_on(server_clock) - server_start);

    for (int64_t rank = 0; rank < run.load.client_count; rank++)
        client_close(&clients[rank]);
    return EXIT_SUCCESS;
}
