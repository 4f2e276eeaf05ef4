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
    *workers = (xf_workers){
        .allocator = allocator, .name = name, .limit = limit, .mutex = PTHREAD_MUTEX_INITIALIZER};
    xf_cond_init(&workers->changed);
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
        pthread_mutex_unlock(&workers->mutex);
        pthread_join(ended->thread, NULL);
        xf_free(workers->allocator, ended);
        pthread_mutex_lock(&workers->mutex);
    }
}

/* A task has ended its thread. */
static void replace_thread(void *arg) {
    worker *self = arg;
    xf_workers *workers = self->pool;
    if (self->pid != getpid()) /* the task forked, and the pool is the parent's */
        return;
    pthread_mutex_lock(&workers->mutex);
    workers->unfinished--;
    workers->alive--;
    if (!workers->stopping) {
        xf_list_remove(&self->link);
        xf_list_append(&workers->exited, &self->link);
        add_thread(workers);
    }
    pthread_mutex_unlock(&workers->mutex);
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
    pthread_mutex_lock(&workers->mutex);
    join_all(workers, &workers->exited);
    while (!xf_list_empty(&workers->tasks) || !workers->stopping) {
        xf_link *link = xf_list_pop(&workers->tasks);
        if (!link) {
            pthread_cond_wait(&workers->changed, &workers->mutex);
            continue;
        }
        pthread_mutex_unlock(&workers->mutex);
        run_task(self, XF_CONTAINER(link, xf_task, link));
        pthread_mutex_lock(&workers->mutex);
        workers->unfinished--;
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

void xf_workers_stop(xf_workers *workers) {
    pthread_mutex_lock(&workers->mutex);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->changed);
    join_all(workers, &workers->threads);
    join_all(workers, &workers->exited);
    pthread_mutex_unlock(&workers->mutex);
    /* Tasks are left only if they outlived every thread. */
    for (xf_link *link; (link = xf_list_pop(&workers->tasks));) {
        xf_task *task = XF_CONTAINER(link, xf_task, link);
        task->run(task);
    }
}

bool xf_workers_prepare(xf_workers *workers) {
    pthread_mutex_lock(&workers->mutex);
    if (workers->alive == 0 && !workers->stopping)
        add_thread(workers);
    bool ready = workers->alive > 0;
    pthread_mutex_unlock(&workers->mutex);
    return ready;
}

void xf_workers_submit(xf_workers *workers, xf_task *task) {
    pthread_mutex_lock(&workers->mutex);
    xf_list_append(&workers->tasks, &task->link);
    workers->unfinished++;
    if (workers->alive < workers->unfinished && workers->alive < workers->limit &&
        !workers->stopping)
        add_thread(workers);
    pthread_cond_signal(&workers->changed);
    pthread_mutex_unlock(&workers->mutex);
}

bool xf_workers_withdraw(xf_workers *workers, xf_task *task) {
    pthread_mutex_lock(&workers->mutex);
    bool queued = !xf_list_empty(&task->link);
    xf_list_remove(&task->link);
    workers->unfinished -= queued;
    pthread_mutex_unlock(&workers->mutex);
    return queued;
}
