#include "os/wakeup.h"

#include "os/descriptor.h"

#include <sys/eventfd.h>
#include <unistd.h>

bool xf_wakeup_open(xf_wakeup *wakeup) {
    int fd = xf_descriptor_raise(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    *wakeup = (xf_wakeup){fd, fd};
    return fd >= 0;
}

void xf_wakeup_close(xf_wakeup *wakeup) {
    close(wakeup->read_fd);
}

void xf_wakeup_signal(const xf_wakeup *wakeup) {
    eventfd_write(wakeup->write_fd, 1);
}

void xf_wakeup_clear(const xf_wakeup *wakeup) {
    eventfd_t signals;
    eventfd_read(wakeup->read_fd, &signals);
}
