/* The process behind proxy.h. One thread reads whatever arrives, stamps it with the time at which
 * it is due at the other end, and writes it there then. */
#include "support/relay.h"

#include "base/clock.h"
#include "support/pick.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    CLIENT,
    SERVER,
    MOST_LINKS = 500, /* their descriptors fit the usual limit of 1,024 */
    READ_SIZE = 256 << 10,
    MOST_QUEUED = 256 << 20 /* so that a peer that never reads cannot take all memory */
};

/* What one read gave. An empty piece is the sender's hang-up. */
typedef struct piece {
    struct piece *next;
    uint64_t due_ns;
    uint64_t round_trip; /* its place in the longest chain that leads to it */
    size_t size, sent;
    char bytes[];
} piece;

/* A socket, and the pieces that are on their way to it. */
typedef struct end {
    int socket;
    piece *first, *last;
    size_t queued;
    bool hung_up; /* it has no more to say */
    bool told;    /* it has been given the other end's hang-up */
    bool full;
} end;

/* How far a client has got in a command. */
typedef struct reading {
    char line[512];
    size_t used, data_left;
} reading;

typedef struct link_state {
    end ends[2];
    reading command;
    int number;
    bool stalled, closing;
    uint64_t round_trip; /* of the last request that reached the server */
} link_state;

static link_state links[MOST_LINKS];
static size_t link_count;
static relay_report report;
static proxy_delay delay;
static int server_port;
static bool cuts_new, stalls_new;

static void require(bool condition, const char *what) {
    if (!condition) {
        perror(what);
        exit(EXIT_FAILURE);
    }
}

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static int listen_on_a_free_port(void) {
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require(listener >= 0 && bind(listener, (struct sockaddr *)&address, size) == 0 &&
                listen(listener, SOMAXCONN) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &size) == 0,
            "relay: cannot listen");
    report.port = ntohs(address.sin_port);
    return listener;
}

/* A server that refuses shows as a hang-up at the first read. */
static void open_link(int client) {
    struct sockaddr_in address = loopback(server_port);
    int server = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), on = 1;
    require(server >= 0 && link_count < MOST_LINKS, "relay: too many connections");
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (!cuts_new)
        (void)connect(server, (struct sockaddr *)&address, sizeof address);
    links[link_count++] = (link_state){.ends = {{.socket = client}, {.socket = server}},
                                       .number = (int)report.counts.connections++,
                                       .stalled = stalls_new,
                                       .closing = cuts_new};
}

static void accept_all(int listener) {
    for (;;) {
        int client = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
        if (client < 0)
            return;
        open_link(client);
    }
}

static void drop_first(end *to) {
    piece *first = to->first;
    to->first = first->next;
    to->queued -= first->size;
    free(first);
}

static void close_finished_links(void) {
    size_t kept = 0;
    for (link_state *link = links; link < links + link_count; link++) {
        if (!link->closing && !(link->ends[CLIENT].told && link->ends[SERVER].told)) {
            links[kept++] = *link;
            continue;
        }
        for (end *e = link->ends; e < link->ends + 2; e++) {
            while (e->first)
                drop_first(e);
            close(e->socket);
        }
    }
    link_count = kept;
    report.counts.open_connections = kept;
}

static uint64_t one_way_ns(void) {
    uint64_t uneven_us = pick(&delay.seed, delay.uneven_ms * 1000 + 1);
    return (delay.ms * XF_MS + uneven_us * XF_US) / 2;
}

/* Each line begins a command, except those that give the size of a Redis argument. Data follows
 * them, and memcached's "ms KEY SIZE". */
static void end_line(reading *at) {
    at->line[at->used] = 0;
    at->used = 0;
    report.counts.commands += at->line[0] != '$';
    const char *before_size = at->line[0] == '$'                 ? at->line
                              : strncmp(at->line, "ms ", 3) == 0 ? strchr(at->line + 3, ' ')
                                                                 : NULL;
    if (before_size)
        at->data_left = strtoul(before_size + 1, NULL, 10) + 2;
}

static void count_commands(reading *at, const char *bytes, size_t size) {
    for (size_t i = 0; i < size;) {
        size_t skipped = (size_t)xf_min(at->data_left, size - i);
        at->data_left -= skipped;
        for (i += skipped; i < size && bytes[i] != '\n'; i++)
            if (at->used < sizeof at->line - 1)
                at->line[at->used++] = bytes[i];
        if (i++ < size)
            end_line(at);
    }
}

static void receive(link_state *link, int side) {
    static char bytes[READ_SIZE];
    end *from = &link->ends[side], *to = &link->ends[!side];
    ssize_t got = recv(from->socket, bytes, sizeof bytes, 0);
    if (got < 0 && errno == EAGAIN)
        return;
    size_t size = got > 0 ? (size_t)got : 0;
    from->hung_up = size == 0;
    if (side == CLIENT)
        count_commands(&link->command, bytes, size);

    piece *made = malloc(sizeof *made + size);
    require(made != NULL, "relay");
    *made = (piece){.due_ns = xf_now_ns() + one_way_ns(),
                    .round_trip = side == CLIENT ? report.counts.round_trips + 1 : link->round_trip,
                    .size = size};
    memcpy(made->bytes, bytes, size);
    *(to->first ? &to->last->next : &to->first) = made;
    to->last = made;
    to->queued += size;
}

static void count_sent(link_state *link, int side, const piece *sent, size_t size) {
    if (side == SERVER) {
        report.counts.bytes_to_server += size;
        link->round_trip = sent->round_trip;
    } else {
        report.counts.bytes_to_client += size;
        report.counts.round_trips = xf_max(report.counts.round_trips, sent->round_trip);
    }
}

/* Writes what is due, and returns when to come again. What a peer that has gone would have got is
 * dropped; the read from it reports its going. */
static uint64_t deliver(link_state *link, int side, uint64_t now_ns) {
    end *to = &link->ends[side];
    to->full = false;
    while (to->first && to->first->due_ns <= now_ns) {
        piece *due = to->first;
        if (due->size == 0) {
            shutdown(to->socket, SHUT_WR);
            to->told = true;
            drop_first(to);
            continue;
        }
        ssize_t sent =
            send(to->socket, due->bytes + due->sent, due->size - due->sent, MSG_NOSIGNAL);
        if (sent < 0 && errno == EAGAIN) {
            to->full = true;
            return XF_NEVER;
        }
        if (sent > 0) {
            due->sent += (size_t)sent;
            count_sent(link, side, due, (size_t)sent);
        }
        if (sent < 0 || due->sent == due->size)
            drop_first(to);
    }
    return to->first ? to->first->due_ns : XF_NEVER;
}

static uint64_t deliver_all(void) {
    uint64_t now_ns = xf_now_ns(), next_ns = XF_NEVER;
    for (link_state *link = links; link < links + link_count; link++)
        for (int side = CLIENT; side <= SERVER && !link->stalled; side++)
            next_ns = xf_min(next_ns, deliver(link, side, now_ns));
    return next_ns;
}

static struct pollfd interest_of(const link_state *link, int side) {
    const end *e = &link->ends[side];
    bool reads = !e->hung_up && link->ends[!side].queued < MOST_QUEUED;
    short events = (short)((reads ? POLLIN : 0) | (e->full ? POLLOUT : 0));
    return (struct pollfd){.fd = events && !link->stalled ? e->socket : -1, .events = events};
}

static void apply(const relay_order *order) {
    if (order->verb == RELAY_SET_DELAY)
        delay = order->delay;
    if (order->verb == RELAY_SET_SERVER)
        server_port = order->number;
    if (order->verb == RELAY_RESUME || order->number <= PROXY_LATER) {
        cuts_new = order->verb == RELAY_CUT;
        stalls_new = order->verb == RELAY_STALL;
    }
    for (link_state *link = links; link < links + link_count; link++) {
        bool chosen = order->number == PROXY_OPEN || order->number == PROXY_ALL ||
                      order->number == link->number;
        if (order->verb == RELAY_CUT && chosen)
            link->closing = true;
        if (order->verb == RELAY_STALL && chosen)
            link->stalled = true;
        if (order->verb == RELAY_RESUME)
            link->stalled = false;
    }
}

/* Returns false when the test has let go of the proxy. */
static bool obey(void) {
    relay_order order;
    if (recv(RELAY_CONTROL, &order, sizeof order, 0) != sizeof order)
        return false;
    apply(&order);
    close_finished_links();
    return send(RELAY_CONTROL, &report, sizeof report, MSG_NOSIGNAL) == sizeof report;
}

int main(void) {
    static struct pollfd polled[2 + 2 * MOST_LINKS];
    struct pollfd *control = &polled[0], *listener = &polled[1], *sockets = &polled[2];
    *control = (struct pollfd){.fd = RELAY_CONTROL, .events = POLLIN};
    *listener = (struct pollfd){.fd = listen_on_a_free_port(), .events = POLLIN};
    do {
        uint64_t next_ns = deliver_all();
        close_finished_links();
        for (size_t i = 0; i < 2 * link_count; i++)
            sockets[i] = interest_of(&links[i / 2], (int)(i % 2));
        struct timespec wait = xf_timespec(xf_span(xf_now_ns(), next_ns));
        require(ppoll(polled, 2 + 2 * link_count, &wait, NULL) >= 0, "relay: ppoll");
        for (size_t i = 0; i < 2 * link_count; i++)
            if (sockets[i].events & POLLIN && sockets[i].revents & ~POLLOUT)
                receive(&links[i / 2], (int)(i % 2));
        if (listener->revents)
            accept_all(listener->fd);
    } while (!control->revents || obey());
    return EXIT_SUCCESS;
}
