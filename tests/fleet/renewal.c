/* A slow recompute keeps its key. This takes ten real seconds, so it is a program of its own. */
#include "fleet/fleet.h"

static void recompute_of_five_leases_stays_the_only_one(site *place) {
    fleet *f = fleet_start(place, 3);
    call *holder = start_holder(f, 0, "k"), *waiters[3];
    for (size_t member = 0; member < f->size; member++)
        start_waiters(f, member, "k", &waiters[member], 1);
    nap_ms(5 * LEASE_MS);

    assert_int_equal(f->runs, 1);
    assert_value(let_go(holder), 1);
    for (size_t member = 0; member < f->size; member++) {
        assert_value(finish(waiters[member]), 1);
        assert_value(run(f, member, PEEK, "k"), 1);
    }
    fleet_end(f);
}

int main(int argc, char **argv) {
    const trial trials[] = {ON_ALL(recompute_of_five_leases_stays_the_only_one)};
    return run_side_by_side(trials, COUNT(trials), argc > 1 ? argv[1] : NULL);
}
