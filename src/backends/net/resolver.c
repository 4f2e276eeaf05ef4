#include "backends/net/resolver.h"

#include "backends/net/errand.h"
#include "base/clock.h"
#include "os/thread.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

enum {
    OLD_ANSWER_MS = 60000
};

typedef struct lookup {
    const xf_address *address;
    int error;
    xf_endpoints found;
} lookup;

void xf_resolver_init(xf_resolver *resolver, const xf_address *address) {
    resolver->address = address;
    resolver->running = false;
    resolver->joinable = false;
    pthread_mutex_init(&resolver->mutex, NULL);
}

bool xf_resolver_destroy(xf_resolver *resolver) {
    pthread_mutex_lock(&resolver->mutex);
    bool left = resolver->running && xf_errand_was_cut();
    pthread_mutex_unlock(&resolver->mutex);
    if (left)
        pthread_detach(resolver->thread);
    else if (resolver->joinable)
        pthread_join(resolver->thread, NULL);
    return !left;
}

static void *look_up(void *arg) {
    lookup *self = arg;
    char port[sizeof "65535"];
    (void)snprintf(port, sizeof port, "%u", self->address->port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *list = NULL;
    self->error = getaddrinfo(self->address->host, port, &hints, &list);
    if (self->error)
        return NULL;
    for (struct addrinfo *at = list; at && self->found.count < XF_MOST_ENDPOINTS;
         at = at->ai_next) {
        xf_endpoint *endpoint = &self->found.each[self->found.count++];
        endpoint->size = at->ai_addrlen;
        memcpy(&endpoint->as, at->ai_addr, at->ai_addrlen);
    }
    freeaddrinfo(list);
    return NULL;
}

/* glibc takes a lock of the resolver once more as a thread that has used it ends. So the lookup has
 * a further thread, whose whole life is one errand. */
static void *run_lookup(void *arg) {
    xf_resolver *resolver = arg;
    lookup self = {.address = resolver->address, .error = EAI_MEMORY};
    pthread_t thread;
    xf_errand_begin(XF_ERRAND_SLOW);
    if (xf_thread_start(&thread, "xfetch-resolve", look_up, &self))
        pthread_join(thread, NULL);
    pthread_mutex_lock(&resolver->mutex);
    if (!self.error) {
        resolver->known = self.found;
        resolver->doubted_ns = 0;
    }
    resolver->error = self.error;
    resolver->running = false;
    pthread_mutex_unlock(&resolver->mutex);
    xf_errand_end(XF_ERRAND_SLOW);
    return NULL;
}

/* Returns false unless the address is a path or a plain IP address. */
static bool spell_out(const xf_address *address, xf_endpoint *endpoint) {
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(address->port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(address->port)};
    if (address->port == 0) {
        *endpoint = (xf_endpoint){sizeof(struct sockaddr_un), {.local = {.sun_family = AF_UNIX}}};
        memcpy(endpoint->as.local.sun_path, address->host, strlen(address->host));
    } else if (inet_pton(AF_INET, address->host, &v4.sin_addr) == 1) {
        *endpoint = (xf_endpoint){sizeof v4, {.ip4 = v4}};
    } else if (inet_pton(AF_INET6, address->host, &v6.sin6_addr) == 1) {
        *endpoint = (xf_endpoint){sizeof v6, {.ip = v6}};
    } else {
        return false;
    }
    return true;
}

bool xf_resolver_start(xf_resolver *resolver, xf_endpoints *endpoints) {
    endpoints->count = spell_out(resolver->address, endpoints->each);
    if (endpoints->count > 0)
        return true;

    pthread_mutex_lock(&resolver->mutex);
    if (!resolver->running) {
        if (resolver->joinable)
            pthread_join(resolver->thread, NULL);
        if (!resolver->doubted_ns)
            resolver->doubted_ns = xf_now_ns();
        resolver->running =
            xf_thread_start(&resolver->thread, "xfetch-resolve", run_lookup, resolver);
        resolver->joinable = resolver->running;
        resolver->error = resolver->running ? EAI_AGAIN : EAI_MEMORY;
    }
    pthread_mutex_unlock(&resolver->mutex);
    return false;
}

bool xf_resolver_ended(xf_resolver *resolver, xf_endpoints *endpoints, int *error) {
    pthread_mutex_lock(&resolver->mutex);
    bool ended = !resolver->running;
    *endpoints = resolver->known;
    if (resolver->doubted_ns && xf_now_ns() >= xf_after_ms(resolver->doubted_ns, OLD_ANSWER_MS))
        endpoints->count = 0;
    *error = resolver->error;
    pthread_mutex_unlock(&resolver->mutex);
    return ended;
}
