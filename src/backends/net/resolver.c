#include "backends/net/resolver.h"

#include "os/thread.h"

#include <netdb.h>
#include <stdio.h>

void xf_resolver_init(xf_resolver *resolver, const xf_address *address) {
    *resolver = (xf_resolver){.address = address};
    pthread_mutex_init(&resolver->mutex, NULL);
}

void xf_resolver_destroy(xf_resolver *resolver) {
    if (resolver->joinable)
        pthread_join(resolver->thread, NULL);
}

static int look_up(const xf_address *address, int flags, xf_endpoints *endpoints) {
    char port[sizeof "65535"];
    (void)snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *list = NULL;
    int error = getaddrinfo(address->host, port, &hints, &list);
    if (error)
        return error;
    endpoints->count = 0;
    for (struct addrinfo *at = list; at && endpoints->count < XF_MOST_ENDPOINTS; at = at->ai_next) {
        xf_endpoint *endpoint = &endpoints->each[endpoints->count];
        endpoints->count++;
        endpoint->size = at->ai_addrlen;
        memcpy(&endpoint->as, at->ai_addr, at->ai_addrlen);
    }
    freeaddrinfo(list);
    return 0;
}

static void *run_lookup(void *arg) {
    xf_resolver *resolver = arg;
    xf_endpoints found;
    int error = look_up(resolver->address, 0, &found);
    pthread_mutex_lock(&resolver->mutex);
    if (!error)
        resolver->known = found;
    resolver->error = error;
    resolver->running = false;
    pthread_mutex_unlock(&resolver->mutex);
    return NULL;
}

bool xf_resolver_start(xf_resolver *resolver, xf_endpoints *endpoints) {
    const xf_address *address = resolver->address;
    if (address->port == 0) {
        endpoints->count = 1;
        endpoints->each[0] =
            (xf_endpoint){sizeof(struct sockaddr_un), {.local = {.sun_family = AF_UNIX}}};
        memcpy(endpoints->each[0].as.local.sun_path, address->host, strlen(address->host));
        return true;
    }
    if (look_up(address, AI_NUMERICHOST, endpoints) == 0)
        return true;

    pthread_mutex_lock(&resolver->mutex);
    if (!resolver->running) {
        xf_resolver_destroy(resolver);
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
    *error = resolver->error;
    pthread_mutex_unlock(&resolver->mutex);
    return ended;
}
