#include "os/wakeup.h"

#include "os/descriptor.h"

#include <unistd.h>

bool xf_wakeup_open(xf_wakeup *wakeup) {
    int ends[2];
    *wakeup = (xf_wakeup){-1, -1};
    if (pipe(ends) != 0)
        return false;
    xf_wakeup opened = {xf_descriptor_configure(ends[0]), xf_descriptor_configure(ends[1])};
    if (opened.read_fd < 0 || opened.write_fd < 0) {
        xf_wakeup_close(&opened);
        return false;
    }
    *wakeup = opened;
    return true;
}

void xf_wakeup_close(xf_wakeup *wakeup) {
    close(wakeup->write_fd);
    close(wakeup->read_fd);
}

void xf_wakeup_signal(const xf_wakeup *wakeup) {
    /* This fails only when the pipe is full, and so is readable already. */
    ssize_t written = write(wakeup->write_fd, "", 1);
    (void)written;
}

void xf_wakeup_clear(const xf_wakeup *wakeup) {
    char signals[256];
    while (read(wakeup->read_fd, signals, sizeof signals) == sizeof signals)
        continue;
}
