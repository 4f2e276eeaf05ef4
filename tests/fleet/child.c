#include "fleet/child.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_TRIALS = 64
};

void *shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    return memory;
}

pid_t child_start(void) {
    fflush(NULL);
    pid_t parent = getpid(), child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        REQUIRE(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
        signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on with the parent's test */
    }
    return child;
}

static int signal_and_wait(pid_t child, int signal_number, int options) {
    int status;
    REQUIRE(child > 0 && kill(child, signal_number) == 0);
    REQUIRE(waitpid(child, &status, options) == child);
    return status;
}

void child_stop(pid_t child) {
    int status = signal_and_wait(child, SIGSTOP, WUNTRACED);
    REQUIRE(WIFSTOPPED(status));
}

void child_continue(pid_t child) {
    int status = signal_and_wait(child, SIGCONT, WCONTINUED);
    REQUIRE(WIFCONTINUED(status));
}

void child_kill(pid_t child) {
    int status = signal_and_wait(child, SIGKILL, 0);
    REQUIRE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

bool child_passed(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

static void run_on_a_new_server(void **state) {
    const trial *chosen = *state;
    if (chosen->run_bare) {
        chosen->run_bare(chosen->kind);
        return;
    }
    site place = site_start(chosen->kind);
    chosen->run(&place);
    site_stop(&place);
}

static _Noreturn void run_trial(trial chosen, const char *name, FILE *output) {
    REQUIRE(dup2(fileno(output), STDOUT_FILENO) >= 0 && dup2(fileno(output), STDERR_FILENO) >= 0);
    const struct CMUnitTest tests[] = {{name, run_on_a_new_server, NULL, NULL, &chosen}};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    fflush(NULL);
    _exit(failures);
}

typedef struct trial_run {
    char name[128];
    pid_t child;
    FILE *output;
} trial_run;

static bool report(const trial_run *run) {
    bool ok = child_passed(run->child);
    rewind(run->output);
    for (char line[512]; fgets(line, sizeof line, run->output);)
        if (!ok || line[0] != '[') /* of one that passed, only what it printed itself */
            fputs(line, stdout);
    fclose(run->output);
    printf("%s %s\n", ok ? "[       OK ]" : "[  FAILED  ]", run->name);
    return ok;
}

int run_so_many_at_once(size_t most, const trial *trials, size_t count, const char *part) {
    trial_run runs[MOST_TRIALS];
    size_t started = 0, ended = 0, passed = 0;
    REQUIRE(count <= MOST_TRIALS);
    for (const trial *next = trials; next < trials + count; next++) {
        trial_run *run = &runs[started];
        snprintf(run->name, sizeof run->name, "%s: %s", site_name(next->kind), next->name);
        if (part && !strstr(run->name, part))
            continue;
        if (started++ - ended == most)
            passed += report(&runs[ended++]);
        run->output = tmpfile();
        REQUIRE(run->output);
        run->child = child_start();
        if (run->child == 0)
            run_trial(*next, run->name, run->output);
    }
    while (ended < started)
        passed += report(&runs[ended++]);
    printf("%zu of %zu passed\n", passed, started);
    return started > 0 && passed == started ? EXIT_SUCCESS : EXIT_FAILURE;
}

int run_side_by_side(const trial *trials, size_t count, const char *part) {
    return run_so_many_at_once(count, trials, count, part);
}
