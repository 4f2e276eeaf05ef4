/* xfetch.hpp: ownership, each form of callback, and where exceptions go. */
#include <xfetch/xfetch.hpp>

#include <future>
#include <pthread.h>
#include <thread>

#include <setjmp.h>
#include <stdarg.h>
extern "C" {
#include <cmocka.h>
}

using namespace std::literals;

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
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
