#include "behaviour/throw.h"

#include <stdexcept>

void throw_exception(void) {
    throw std::runtime_error("the origin failed");
}

bool throws(void (*call)(void *arg), void *arg) {
    try {
        call(arg);
    } catch (const std::runtime_error &) {
        return true;
    }
    return false;
}
