#include "base/workers.h"

#include <unistd.h>

typedef struct worker {
    xf_link link; /* in threads, or in exited once it needs only joining */
    xf_workers *pool;
    pthread_t thread;
    pid_t pid;
} worker;

static void *work(void *arg);

void xf_workers_init(xf_workers *workers, const char *name, unsigned limit,
                     const xf_allocator *allocator) {
    *workers = (xf_workers){.allocator = allocator, .name = name, .limit = limit};
    xf_monitor_init(&workers->monitor);
    xf_list_init(&workers->tasks);
    xf_list_init(&workers->threads);
    xf_list_init(&workers->exited);
}

static void add_thread(xf_workers *workers) {
    worker *added = xf_alloc(workers->allocator, sizeof *added);
    if (!added)
        return;
    added->pool = workers;
    added->pid = getpid();
    if (!xf_thread_start(&added->thread, workers->name, work, added)) {
        xf_free(workers->allocator, added);
        return;
    }
    xf_list_append(&workers->threads, &added->link);
    workers->alive++;
}

/* Drops the mutex around each join, since a thread's destructors may call anything. */
static void join_all(xf_workers *workers, xf_link *threads) {
    for (xf_link *link; (link = xf_list_pop(threads));) {
        worker *ended = XF_CONTAINER(link, worker, link);
        xf_monitor_unlock(&workers->monitor);
        pthread_join(ended->thread, NULL);
        xf_free(workers->allocator, ended);
        xf_monitor_lock(&workers->monitor);
    }
}

/* A task has ended its thread. */
static void replace_thread(void *arg) {
    worker *self = arg;
    xf_workers *workers = self->pool;
    if (self->pid != getpid()) /* the task forked, and the pool is the parent's */
        return;
    xf_monitor_lock(&workers->monitor);
    workers->unfinished--;
    workers->alive--;
    if (!workers->stopping) {
        xf_list_remove(&self->link);
        xf_list_append(&workers->exited, &self->link);
        add_thread(workers);
    }
    xf_monitor_unlock(&workers->monitor);
}

static void run_task(worker *self, xf_task *task) {
    pthread_cleanup_push(replace_thread, self);
    task->run(task);
    pthread_cleanup_pop(0);
}

static void *work(void *arg) {
    worker *self = arg;
    xf_workers *workers = self->pool;
    xf_cancel_hold();
    xf_monitor_lock(&workers->monitor);
    join_all(workers, &workers->exited);
    while (!xf_list_empty(&workers->tasks) || !workers->stopping) {
        xf_link *link = xf_list_pop(&workers->tasks);
        if (!link) {
            xf_monitor_wait(&workers->monitor, XF_NEVER);
            continue;
        }
        xf_monitor_unlock(&workers->monitor);
        run_task(self, XF_CONTAINER(link, xf_task, link));
        xf_monitor_lock(&workers->monitor);
        workers->unfinished--;
    }
    xf_monitor_unlock(&workers->monitor);
    return NULL;
}

void xf_workers_stop(xf_workers *workers) {
    xf_monitor_lock(&workers->monitor);
    workers->stopping = true;
    xf_monitor_wake_all(&workers->monitor);
    join_all(workers, &workers->threads);
    join_all(workers, &workers->exited);
    xf_monitor_unlock(&workers->monitor);
    /* Tasks are left only if they outlived every thread. */
    for (xf_link *link; (link = xf_list_pop(&workers->tasks));) {
        xf_task *task = XF_CONTAINER(link, xf_task, link);
        task->run(task);
    }
}

bool xf_workers_prepare(xf_workers *workers) {
    xf_monitor_lock(&workers->monitor);
    if (workers->alive == 0 && !workers->stopping)
        add_thread(workers);
    bool ready = workers->alive > 0;
    xf_monitor_unlock(&workers->monitor);
    return ready;
}

void xf_workers_submit(xf_workers *workers, xf_task *task) {
    xf_monitor_lock(&workers->monitor);
    xf_list_append(&workers->tasks, &task->link);
    workers->unfinished++;
    if (workers->alive < workers->unfinished && workers->alive < workers->limit &&
        !workers->stopping)
        add_thread(workers);
    xf_monitor_wake_one(&workers->monitor);
    xf_monitor_unlock(&workers->monitor);
}

bool xf_workers_withdraw(xf_workers *workers, xf_task *task) {
    xf_monitor_lock(&workers->monitor);
    bool queued = !xf_list_empty(&task->link);
    xf_list_remove(&task->link);
    workers->unfinished -= queued;
    xf_monitor_unlock(&workers->monitor);
    return queued;
}

void xf_workers_gather(xf_workers *workers, xf_link *group,
                       bool (*joins)(const xf_link *group, const xf_task *next)) {
    xf_monitor_lock(&workers->monitor);
    while (!xf_list_empty(&workers->tasks) &&
           joins(group, XF_CONTAINER(workers->tasks.next, xf_task, link))) {
        xf_list_append(group, xf_list_pop(&workers->tasks));
        workers->unfinished--;
    }
    xf_monitor_unlock(&workers->monitor);
}
