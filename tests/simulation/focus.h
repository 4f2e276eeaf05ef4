/* Some races need several things at once and no fault that would excuse them, which independent
 * draws seldom give. A world with a focus has only what one such race needs. */
#ifndef SIMULATION_FOCUS_H
#define SIMULATION_FOCUS_H

#include "simulation/world.h"

typedef struct focus focus;

const focus *random_focus(void);

/* Whether the backend and the processes that have been chosen will do. */
bool focus_fits(const focus *aim, const settings *s);

/* Replaces the odds and the policy, and changes the config. */
void focus_apply(const focus *aim, settings *s);

#endif
