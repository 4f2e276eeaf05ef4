/* xfetch.hpp: ownership, each form of callback, and where exceptions go. */
#include <xfetch/xfetch.hpp>

#include <future>
#include <mutex>
#include <poll.h>
#include <pthread.h>
#include <thread>

#include <setjmp.h>
#include <stdarg.h>
extern "C" {
#include <cmocka.h>
}

using namespace std::literals;

struct point {
    int x;
};

template <> struct xfetch::codec<point> {
    static inline int decodes;
    static std::string encode(const point &p) {
        return std::to_string(p.x);
    }
    static point decode(std::string_view bytes) {
        return decodes++, point{std::stoi(std::string(bytes))};
    }
};

namespace {

struct origin_down {};

std::string fail_loudly() {
    throw origin_down{};
}

template <class E, class F> E thrown_by(F call) {
    try {
        call();
    } catch (const E &exception) {
        return exception;
    }
    fail_msg("nothing was thrown");
    std::terminate();
}

template <class F> xfetch_status status_of(F call) {
    return thrown_by<xfetch::error>(call).status();
}

void each_form_of_callback_gives_its_result(void **) {
    xfetch::cache cache;
    assert_true(cache.get("a\0b"sv, [](xfetch::job &job) { return job.key(); }).str() == "a\0b"sv);
    assert_true(cache.get("a\0b"sv, fail_loudly)->source == XFETCH_FROM_CACHE);
    assert_true(cache.get("a", [] { return "literal"; }).str() == "literal");
    assert_true(bool(cache.get("empty", [] { return std::string_view(); })));
    assert_true(!cache.get("none", [] { return std::optional<std::string>(); }));
    assert_true(cache.get("some", [] { return std::optional("x"s); }).str() == "x");
    assert_true(!cache.get("null", []() -> char * { return nullptr; }));
    auto move_only = [text = std::make_unique<std::string>("y")](xfetch::job &job) mutable {
        job.set_ttl(1000);
        job.set(std::move(*text));
    };
    assert_in_range(cache.get("set", move_only)->ttl_left_ms, 0, 1000);

    xfetch::policy background;
    background.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    assert_int_equal(status_of([&] { cache.get("set", background, move_only); }), XFETCH_INVALID);
}

void value_moves_and_outlives_its_cache(void **) {
    static int blocks;
    xfetch::config config;
    config.allocate = [](void *, size_t size) { return ++blocks, malloc(size); };
    config.deallocate = [](void *, void *memory) { --blocks, free(memory); };
    {
        xfetch::value kept;
        {
            xfetch::cache first(config), cache = std::move(first);
            cache.set("key", "old");
            kept = cache.peek("key");
            cache.invalidate("key");
            assert_true(!cache.peek("key"));
            kept = cache.get("key", [] { return "new"; });
        }
        assert_true(kept.view() == "new" && blocks > 0);
    }
    assert_int_equal(blocks, 0);
}

void exception_reaches_its_caller_and_fails_the_others(void **) {
    xfetch::cache cache;
    xfetch::policy policy;
    policy.backoff_ms = 60000;
    thrown_by<origin_down>([&] { cache.get("key", policy, fail_loudly); });
    auto shared = thrown_by<xfetch::error>([&] { cache.get("key", policy, fail_loudly); });
    assert_true(shared.status() == XFETCH_RECOMPUTE_FAILED && shared.code() == xfetch::thrown);

    thrown_by<origin_down>(
        [&] { cache.get("outer", [&] { return cache.get("in", fail_loudly).str(); }); });
    thrown_by<origin_down>([&] { cache.refresh("refreshed", policy, fail_loudly); });
    assert_int_equal(cache.stats().failures, 4);
}

void old_value_stands_in_and_carries_the_exception(void **) {
    xfetch::cache cache;
    xfetch::policy policy;
    policy.stale_if_error_ms = 60000;
    cache.set("key", policy, "old");
    cache.expire("key");
    xfetch::value value = cache.get("key", policy, fail_loudly);
    assert_true(value.view() == "old" && value->error == xfetch::thrown);
    thrown_by<origin_down>([&] { std::rethrow_exception(value.exception()); });
}

void background_runs_a_copy_and_frees_it(void **) {
    auto text = std::make_shared<std::string>("new");
    std::promise<void> returned;
    {
        xfetch::cache cache;
        xfetch::policy policy;
        policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
        cache.set("key", policy, "old");
        cache.expire("key");
        xfetch::value value =
            cache.get("key", policy, [text, gate = returned.get_future().share()] {
                gate.wait();
                return *text;
            });
        assert_true(value.view() == "old" && text.use_count() == 2);
        returned.set_value();
        cache.schedule("warm", policy, 10000, [text] { return *text; });
        assert_true(cache.refresh("broken", policy, fail_loudly));
        while (!cache.peek("key") || !cache.peek("warm") || cache.stats().failures == 0)
            std::this_thread::yield();
        assert_true(cache.peek("key").str() == "new");
        assert_true(cache.unschedule("warm") && !cache.unschedule("warm"));
    }
    assert_int_equal(text.use_count(), 1);
}

void thread_may_end_inside_a_callback(void **) {
    xfetch::cache cache;
    std::thread([&] { cache.get("key", [](xfetch::job &) { pthread_exit(nullptr); }); }).join();
    assert_true(cache.get("key", [] { return "next"; }).str() == "next");
}

void url_opens_and_tags_reach_values(void **) {
    auto error = thrown_by<xfetch::error>([] { xfetch::cache("memory://?colour=red"s); });
    assert_true(std::string_view(error.what()).find("colour") != std::string_view::npos);

    xfetch::cache cache("memory://?tags=1");
    auto tagged = [](xfetch::job &job) { return job.tag("tag"), "value"; };
    for (auto change : {&xfetch::cache::invalidate_tag, &xfetch::cache::expire_tag}) {
        assert_true(cache.get("key", tagged) && cache.peek("key"));
        (cache.*change)("tag");
        assert_true(!cache.peek("key"));
    }
    cache.set("key", "value");
    cache.clear();
    assert_true(!cache.peek("key"));
    assert_int_equal(status_of([&] { xfetch::cache().get("key", tagged); }), XFETCH_INVALID);
}

xfetch::policy long_backoff() {
    xfetch::policy policy;
    policy.backoff_ms = 60000;
    return policy;
}

template <class F> void assert_error(F call, int code, const char *message) {
    auto error = thrown_by<xfetch::error>(call);
    assert_int_equal(error.status(), XFETCH_RECOMPUTE_FAILED);
    assert_int_equal(error.code(), code);
    assert_string_equal(error.what(), message);
}

void code_and_message_reach_a_caller_that_waited(void **) {
    xfetch::cache cache;
    std::promise<void> started;
    auto holder = std::async(std::launch::async, [&] {
        cache.get("key", [&](xfetch::job &) {
            started.set_value();
            while (cache.stats().waiting == 0)
                std::this_thread::yield();
            throw xfetch::failure(429, "slow down");
        });
    });
    started.get_future().wait();
    assert_error([&] { cache.get("key", fail_loudly); }, 429, "slow down");
    assert_int_equal(thrown_by<xfetch::failure>([&] { holder.get(); }).code(), 429);
}

void any_exception_passes_on_its_words(void **) {
    xfetch::cache cache;
    auto policy = long_backoff();
    auto inner = [&] {
        return cache.get("in", policy, []() -> char * { throw xfetch::failure(7, "seven"); }).str();
    };
    thrown_by<xfetch::failure>(inner);
    assert_error([&] { cache.get("out", policy, inner); }, 7, "seven");
    assert_error([&] { cache.get("out", policy, fail_loudly); }, 7, "seven");

    policy.strategy = XFETCH_LOCK | XFETCH_DETACH;
    auto on_worker = []() -> char * { throw std::range_error("too far"); };
    assert_error([&] { cache.get("detached", policy, on_worker); }, xfetch::thrown, "too far");
}

void failure_may_be_final_or_pause_its_origin(void **) {
    xfetch::cache cache;
    xfetch::policy policy;
    policy.stale_if_error_ms = 60000;
    policy.origin = "api";
    auto fails = [](unsigned flags) {
        return [flags](xfetch::job &) { throw xfetch::failure(403, "no", flags, 60000); };
    };
    for (const char *key : {"spared", "revoked"}) {
        cache.set(key, policy, "old");
        cache.expire(key);
    }
    xfetch::value old = cache.get("spared", policy, fails(0));
    assert_true(old.view() == "old" && old.message() == "no");
    assert_error([&] { cache.get("revoked", policy, fails(XFETCH_FAIL_FINAL)); }, 403, "no");
    assert_error([&] { cache.get("first", policy, fails(XFETCH_FAIL_ORIGIN)); }, 403, "no");
    assert_error([&] { cache.get("second", policy, fail_loudly); }, 403, "no");

    std::string paused;
    auto note = [&](const xfetch_origin_state &origin) {
        paused += origin.pause_ms ? origin.name : "";
    };
    cache.origins(note);
    assert_string_equal(paused.c_str(), "api");
    assert_int_equal(status_of([&] { cache.shared_origins("api", note); }), XFETCH_UNSUPPORTED);
}

void job_keeps_and_reserves_and_only_a_seen_value_is_invalidated(void **) {
    xfetch::cache cache;
    xfetch::policy policy;
    policy.keep_ms = 60000;
    xfetch::value first = cache.get("key", policy, [](xfetch::job &job) { *job.reserve(1) = 'a'; });
    cache.expire("key");
    assert_true(cache.get("key", policy, [](xfetch::job &job) { job.keep(); }).str() == "a");
    cache.set("key", "b");
    cache.invalidate_value("key", first);
    assert_true(cache.peek("key").str() == "b");
    cache.invalidate_value("key", cache.peek("key"));
    assert_true(!cache.peek("key"));
}

void object_needs_no_codec_in_memory(void **) {
    auto life = std::make_shared<int>(7);
    using owner = std::shared_ptr<int>;
    std::shared_ptr<const owner> kept;
    {
        xfetch::cache cache;
        auto first = cache.get<owner>("key", [&] { return life; });
        kept = cache.get<owner>("key", []() -> owner { throw origin_down{}; });
        assert_true(kept.get() == first.get() && first.value()->source == XFETCH_FROM_RECOMPUTE);
        assert_true(*cache.get<std::string>("key", [] { return "another type"; }) ==
                    "another type");
        assert_true(!cache.get<int>("none", [] { return std::optional<int>(); }));
        assert_true(
            bool(cache.get<std::mutex>("lock", [] { return std::make_unique<std::mutex>(); })));
        auto mistyped = [](xfetch::job &job) { job.set_object(1.5); };
        assert_int_equal(status_of([&] { cache.get<int>("wrong", mistyped); }), XFETCH_INVALID);
    }
    assert_int_equal(**kept, 7);
    kept.reset();
    assert_int_equal(life.use_count(), 1);
}

void elements_count_against_the_memory_of_the_cache(void **) {
    xfetch::cache cache("memory://?bytes=1M");
    int runs = 0;
    for (int i = 0; i < 2; i++)
        cache.get<std::vector<int>>("large", [&] { return runs++, std::vector<int>(1 << 20); });
    assert_int_equal(runs, 2);
}

void object_goes_through_its_codec_elsewhere(void **) {
    xfetch::cache cache("shm://?bytes=1M");
    assert_int_equal(cache.get<point>("key", [] { return point{1}; })->x, 1);
    assert_true(cache.peek("key").str() == "1");
    cache.set("key", "2");
    xfetch::codec<point>::decodes = 0;
    for (int i = 0; i < 3; i++)
        assert_int_equal(cache.get<point>("key", [] { return point{0}; })->x, 2);
    assert_int_equal(xfetch::codec<point>::decodes, 1);
    cache.set("key", "no number");
    assert_int_equal(cache.get<point>("key", [] { return point{3}; })->x, 3);
    assert_true(cache.refresh<point>("key", xfetch::policy(), [] { return point{4}; }));
    assert_true(cache.peek("key").str() == "4");
    thrown_by<xfetch::error>([&] { cache.get<int>("no codec", [] { return 5; }); });
}

void batch_answers_each_key(void **) {
    xfetch::cache cache;
    cache.set("hit", "old");
    auto answers = cache.get_many({"hit", "new", "none", "bad"}, xfetch::policy(), [](auto &jobs) {
        for (xfetch::job &job : jobs)
            job.key() == "new"    ? job.set("1")
            : job.key() == "none" ? job.set_not_found()
                                  : (job.fail)("bad row");
    });
    assert_true(answers[0].take().str() == "old" && answers[1].take().str() == "1");
    assert_true(answers[2].status() == XFETCH_NOT_FOUND && !answers[2].take());
    assert_string_equal(thrown_by<xfetch::error>([&] { answers[3].take(); }).what(), "bad row");

    std::vector<std::string> keys{"a", "b"};
    auto down = [](std::vector<xfetch::job> &) { throw xfetch::failure(5, "down"); };
    for (auto &answer : cache.get_many(keys, xfetch::policy(), down))
        assert_error([&] { answer.take(); }, 5, "down");
    auto objects =
        cache.get_many<int>({"c"}, xfetch::policy(), [](auto &jobs) { jobs[0].set_object(3); });
    assert_int_equal(*objects[0].take(), 3);
    assert_true(cache.get_many(std::vector<std::string>(), xfetch::policy(), down).empty());
}

void hooks_and_visitors_may_capture_and_throw(void **) {
    uint64_t now_ns = 1;
    std::string seen;
    xfetch::hooks hooks;
    hooks.now_ns = [&] { return now_ns; };
    hooks.on_event = [&](const xfetch_event &event) {
        seen += xfetch::key_of(event), fail_loudly();
    };
    hooks.log = [&](xfetch_log_level, std::string_view) { seen += "!", fail_loudly(); };
    xfetch::cache cache;
    cache = xfetch::cache("memory://?tags=1&bytes=64K", xfetch::config(), hooks);
    cache.get("a", [](xfetch::job &job) { return job.tag("t"), "1"; });
    cache.get("b", [] { return std::string(100000, 'x'); });
    cache.set("c", "3");
    assert_string_equal(seen.c_str(), "a!bc");

    now_ns += 5000000000;
    assert_true(cache.inspect("a", [&](const xfetch_key_state &state) {
        seen = std::string(xfetch::name_of(state.tags[0])) + std::to_string(state.age_ms);
    }));
    assert_string_equal(seen.c_str(), "t5000");
    int visits = 0;
    cache.list("", [&](const xfetch_key_state &) { return ++visits < 1; });
    assert_true(cache.check([&](xfetch_log_level, auto, auto) { visits += 10; }));
    assert_int_equal(visits, 11);
    thrown_by<origin_down>([&] { cache.list("", [](auto &) { fail_loudly(); }); });
    std::string text = cache.prometheus(std::string(500, 'n').c_str());
    assert_true(text.size() > 8192 && text.back() == '\n');
}

struct loop {
    xfetch::cache cache{"memory://?tags=1"};
    std::vector<xfetch::async_job> jobs;
    std::vector<xfetch::answer<>> answers;
    std::exception_ptr escaped;
    xfetch::async async{cache};

    template <class F> void run_until(F condition) {
        while (!condition()) {
            pollfd input = {async.fd(), POLLIN, 0};
            assert_int_equal(poll(&input, 1, 60000), 1);
            if (auto exception = async.dispatch())
                escaped = exception;
        }
    }
    template <class F> xfetch::call get(const char *key, F start, xfetch::policy policy = {}) {
        return async.get(key, policy, start,
                         [this](auto got) { answers.push_back(std::move(got)); });
    }
    auto keep_job() {
        return [this](xfetch::async_job job) { jobs.push_back(job); };
    }
    xfetch::answer<> next() {
        run_until([&] { return !answers.empty(); });
        auto first = std::move(answers.front());
        answers.erase(answers.begin());
        return first;
    }
};

void loop_shares_a_job_that_another_thread_finishes(void **) {
    loop l;
    xfetch::call first = l.get("key", l.keep_job()), second = l.get("key", l.keep_job());
    l.run_until([&] { return !l.jobs.empty(); });
    first.cancel();
    assert_int_equal(l.next().status(), XFETCH_CANCELLED);
    std::thread([job = l.jobs[0]] { job.finish([] { return "late"; }); }).join();
    assert_true(l.next().take().str() == "late" && l.jobs.size() == 1);
    second.cancel();
    assert_int_equal(status_of([&] { l.jobs[0].finish(); }), XFETCH_INVALID);
    l.get("key", l.keep_job()).cancel();
    assert_true(l.next().take()->source == XFETCH_FROM_CACHE);
}

void no_exception_crosses_a_loop(void **) {
    loop l;
    l.get("thrown", [](xfetch::async_job) { throw xfetch::failure(3, "in start"); });
    assert_error([&] { l.next().take(); }, 3, "in start");
    l.get("later", [](auto job) { job.finish([]() -> char * { throw std::range_error("far"); }); });
    assert_error([&] { l.next().take(); }, xfetch::thrown, "far");
    l.get("dropped", [](xfetch::async_job) {});
    assert_error([&] { l.next().take(); }, xfetch::thrown, "the job was dropped unfinished");

    l.async.invalidate("key", [](xfetch_status) { fail_loudly(); });
    l.run_until([&] { return l.escaped; });
    thrown_by<origin_down>([&] { std::rethrow_exception(l.escaped); });
}

void thread_may_end_inside_the_done_of_a_hit(void **) {
    auto life = std::make_shared<int>();
    loop l;
    l.cache.set("key", "value");
    std::thread([&] {
        l.async.get("key", xfetch::policy(), l.keep_job(), [life](auto) { pthread_exit(nullptr); });
    }).join();
    assert_int_equal(life.use_count(), 1);
}

void loop_may_outlive_its_cache_and_be_destroyed_by_a_callback(void **) {
    unsigned events = 0, closed = 0;
    xfetch::hooks hooks;
    hooks.on_event = [&events](const xfetch_event &) { events++; };
    std::optional<xfetch::cache> cache(std::in_place, xfetch::config(), hooks);
    std::optional<xfetch::async> async(std::in_place, *cache);
    std::vector<xfetch::async_job> jobs;
    for (int i = 0; i < 3; i++)
        async->get(
            "key", xfetch::policy(), [&](xfetch::async_job job) { jobs.push_back(job); },
            [&](auto got) {
                closed += got.status() == XFETCH_CLOSED;
                async.reset();
                fail_loudly();
            });
    cache.reset();
    thrown_by<origin_down>([&] { std::rethrow_exception(async->dispatch()); });
    assert_true(closed == 3 && events > 0);
}

void destroyed_loop_starts_nothing_more_and_refuses_new_calls(void **) {
    xfetch::cache cache;
    for (bool from_start : {true, false}) {
        std::optional<xfetch::async> async(std::in_place, cache);
        xfetch::async &handle = *async;
        unsigned starts = 0, refusals = 0;
        auto start = [&](const xfetch::async_job &) {
            starts++;
            async.reset();
        };
        auto retry = [&](auto) {
            auto submit = [&] { handle.get("again", xfetch::policy(), start, [](auto) {}); };
            if (!from_start)
                refusals += thrown_by<xfetch::error>(submit).status() == XFETCH_CLOSED;
        };
        for (const char *key : {"a", "b", "c"})
            handle.get(key, xfetch::policy(), start, retry);
        if (from_start)
            assert_true(handle.dispatch() == nullptr);
        async.reset();
        assert_int_equal(starts, from_start ? 1 : 0);
        assert_int_equal(refusals, from_start ? 0 : 3);
    }
}

void loop_writes_and_frees_what_its_calls_captured(void **) {
    auto life = std::make_shared<int>();
    {
        loop l;
        xfetch::policy policy;
        policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
        auto written = [&, life](xfetch_status status) { *life += status == XFETCH_OK; };
        auto tagged = [life](auto job) { job->tag("tag"), job->set("new"), job.finish(); };
        auto gone_after = [&](auto write) {
            int before = *life;
            write();
            l.run_until([&] { return *life > before; });
            return !l.cache.peek("key");
        };
        assert_false(gone_after([&] { l.async.set("key", policy, "old", written); }));
        assert_true(gone_after([&] { l.async.expire("key", written); }));
        l.get("key", tagged, policy);
        assert_true(l.next().take().str() == "old");
        l.run_until([&] { return bool(l.cache.peek("key")); });
        assert_true(gone_after([&] { l.async.expire_tag("tag", written); }));
        l.cache.get("key", [](xfetch::job &job) { return job.tag("tag"), "again"; });
        assert_true(gone_after([&] { l.async.invalidate_tag("tag", written); }));
        xfetch::value seen = l.cache.get("key", [] { return "seen"; });
        assert_true(gone_after([&] { l.async.invalidate_value("key", seen, written); }));

        policy.beta = -1;
        assert_int_equal(status_of([&] { l.get("key", tagged, policy); }), XFETCH_INVALID);
        l.get("unanswered", tagged);
    }
    assert_int_equal(life.use_count(), 1);
}

void loop_gets_a_batch_of_objects(void **) {
    loop l;
    std::vector<xfetch::answer<point>> answers;
    auto start = [&](std::vector<xfetch::async_job> jobs) { l.jobs = jobs; };
    auto done = [&](auto all) { answers = std::move(all); };
    l.async.get_many<point>(std::vector{"1"s, "2"s}, xfetch::policy(), start, done);
    l.run_until([&] { return l.jobs.size() == 2; });
    for (xfetch::async_job &job : l.jobs)
        job.finish<point>([&] { return point{job->key()[0] - '0'}; });
    l.run_until([&] { return !answers.empty(); });
    assert_true(answers[0].take()->x == 1 && answers[1].take()->x == 2);

    answers.clear();
    l.async.get_many<point>({"3"}, xfetch::policy(), start, done).cancel();
    l.run_until([&] { return !answers.empty(); });
    assert_int_equal(answers[0].status(), XFETCH_CANCELLED);
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(each_form_of_callback_gives_its_result),
        cmocka_unit_test(value_moves_and_outlives_its_cache),
        cmocka_unit_test(exception_reaches_its_caller_and_fails_the_others),
        cmocka_unit_test(old_value_stands_in_and_carries_the_exception),
        cmocka_unit_test(background_runs_a_copy_and_frees_it),
        cmocka_unit_test(thread_may_end_inside_a_callback),
        cmocka_unit_test(url_opens_and_tags_reach_values),
        cmocka_unit_test(code_and_message_reach_a_caller_that_waited),
        cmocka_unit_test(any_exception_passes_on_its_words),
        cmocka_unit_test(failure_may_be_final_or_pause_its_origin),
        cmocka_unit_test(job_keeps_and_reserves_and_only_a_seen_value_is_invalidated),
        cmocka_unit_test(object_needs_no_codec_in_memory),
        cmocka_unit_test(elements_count_against_the_memory_of_the_cache),
        cmocka_unit_test(object_goes_through_its_codec_elsewhere),
        cmocka_unit_test(batch_answers_each_key),
        cmocka_unit_test(hooks_and_visitors_may_capture_and_throw),
        cmocka_unit_test(loop_shares_a_job_that_another_thread_finishes),
        cmocka_unit_test(no_exception_crosses_a_loop),
        cmocka_unit_test(thread_may_end_inside_the_done_of_a_hit),
        cmocka_unit_test(loop_may_outlive_its_cache_and_be_destroyed_by_a_callback),
        cmocka_unit_test(destroyed_loop_starts_nothing_more_and_refuses_new_calls),
        cmocka_unit_test(loop_writes_and_frees_what_its_calls_captured),
        cmocka_unit_test(loop_gets_a_batch_of_objects),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
