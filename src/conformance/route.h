/* A route is a way to call a backend: its blocking methods, `perform` or `submit`. All must keep
 * the same contract, so a check runs once along each route that the backend has. */
#ifndef XF_CONFORMANCE_ROUTE_H
#define XF_CONFORMANCE_ROUTE_H

#include "conformance/trial.h"

typedef enum xf_route {
    XF_ROUTE_BLOCKING,
    XF_ROUTE_PERFORM,
    XF_ROUTE_SUBMIT,
    XF_ROUTE_COUNT
} xf_route;

/* Stands in front of a trial's backend. Its `perform` takes one route, and its blocking methods
 * call its `perform`. */
typedef struct xf_route_adapter {
    xfetch_backend base;
    xfetch_backend_methods methods;
    xf_trial *trial;
    xf_route route;
    const xfetch_backend_methods *subject_methods;
} xf_route_adapter;

/* Sends the trial's calls along a route that its backend has. */
void xf_route_take(xf_trial *trial, xf_route route, xf_route_adapter *adapter);

#endif
