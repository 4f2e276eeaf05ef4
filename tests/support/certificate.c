#include "support/certificate.h"

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

test_certificate certificate_make(const char *directory, const char *name, const char *hosts) {
    static const char script[] =
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=$1 "
        "-addext subjectAltName=$2 -keyout $0.key -out $0 2>/dev/null && cat $0.key >>$0";
    test_certificate made;
    (void)snprintf(made.path, sizeof made.path, "%s/%s.pem", directory, name);
    const char *arguments[] = {"sh", "-c", script, made.path, name, hosts, NULL};
    pid_t shell = 0;
    int status = -1;
    if (posix_spawn(&shell, "/bin/sh", NULL, NULL, (char **)arguments, environ) != 0 ||
        waitpid(shell, &status, 0) != shell || status != 0) {
        (void)fprintf(stderr, "openssl could not make %s\n", made.path);
        _exit(EXIT_FAILURE);
    }
    return made;
}
