/* What the library gets from the operating system, so that a seed is its only input. system.c is a
 * third version of src/os, and also stands in for the functions of libc that are called directly.
 */
#ifndef SIMULATION_SYSTEM_H
#define SIMULATION_SYSTEM_H

#include "simulation/world.h"

void system_reset(void);

/* The wall clock, which is also the server's. */
uint64_t system_wall_ns(void);
void system_step_wall_clock(void);

/* As `poll` on one descriptor. Returns false after system_interrupt, or for no reason. */
bool system_poll(int fd);
void system_interrupt(int fd);

#endif
