/**
 * @file xfetch.hpp
 * @brief A thin layer over xfetch.h for C++17.
 *
 * @code
 * xfetch::cache cache;
 * xfetch::value page = cache.get("/home", [&] { return render_home(); });
 * std::cout << page.view();
 * @endcode
 *
 * Each member does what the C function of the same name does. A status other than ::XFETCH_OK and
 * ::XFETCH_NOT_FOUND is thrown as an xfetch::error. For batches, event loops and inspection, give
 * xfetch::cache::native() to the C functions.
 *
 * @par Callbacks
 * A callback takes an `xfetch::job &`, or nothing. It returns the value, as anything that converts
 * to `std::string_view`; or a `std::optional` of that, which is empty for "no such thing"; or
 * nothing, once it has given its result to the job. A null `char *` is "no such thing" too.
 *
 * An exception from a callback is a failure with the code xfetch::thrown, and starts a backoff. The
 * call that ran the callback rethrows it, and calls that waited throw an xfetch::error. Where the
 * policy lets an old value stand in, the call returns that, and xfetch::value::exception() has the
 * exception. On a background thread it only counts as a failure.
 *
 * With ::XFETCH_BACKGROUND, and for a schedule, the callback is copied and may run after the call
 * has returned. It must then capture by value, or refer only to things that outlive the cache.
 */
#ifndef XFETCH_XFETCH_HPP
#define XFETCH_XFETCH_HPP

#include <xfetch/xfetch.h>
#if __has_include(<xfetch/url.h>)
#include <xfetch/url.h>
#endif

#include <climits>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

/** The C++ interface. */
namespace xfetch {

/** The error code of a callback that threw an exception. */
inline constexpr int thrown = INT_MIN;

/** A call that failed. */
class error : public std::runtime_error {
  public:
    /** Without a `message`, `what()` is the status in words. */
    explicit error(xfetch_status why, int callback_code = 0, const char *message = nullptr)
        : std::runtime_error(message ? message : xfetch_strerror(why)), status_(why),
          code_(callback_code) {
    }
    /** How the call ended. */
    xfetch_status status() const noexcept {
        return status_;
    }
    /** The callback's code, with ::XFETCH_RECOMPUTE_FAILED. */
    int code() const noexcept {
        return code_;
    }

  private:
    xfetch_status status_;
    int code_;
};

/** An ::xfetch_policy that starts with the defaults. Its `retain` and `release` are not used. */
struct policy : xfetch_policy {
    /** The defaults. */
    constexpr policy() noexcept : xfetch_policy XFETCH_POLICY_INIT {
    }
};

/** An ::xfetch_config that starts with the defaults. */
struct config : xfetch_config {
    /** The defaults. */
    constexpr config() noexcept : xfetch_config XFETCH_CONFIG_INIT {
    }
};

/** @cond */
namespace detail {
inline bool found(xfetch_status status, int code = 0) {
    if (status != XFETCH_OK && status != XFETCH_NOT_FOUND)
        throw error(status, code);
    return status == XFETCH_OK;
}
} // namespace detail
/** @endcond */

/** A value, or "no such thing". It can be moved, and may outlive its cache. */
class value {
  public:
    /** An empty one. */
    value() noexcept = default;
    /** Leaves `other` empty. */
    value(value &&other) noexcept
        : value_(std::exchange(other.value_, {})), exception_(std::exchange(other.exception_, {})) {
    }
    /** Releases what it held. */
    value &operator=(value other) noexcept {
        std::swap(value_, other.value_);
        std::swap(exception_, other.exception_);
        return *this;
    }
    ~value() {
        xfetch_release(&value_);
    }

    /** False for "no such thing", and for a peek that found nothing. */
    explicit operator bool() const noexcept {
        return value_.data != nullptr;
    }
    /** The bytes, which last as long as this object. */
    std::string_view view() const &noexcept {
        return {static_cast<const char *>(value_.data), value_.size};
    }
    /** The view of a temporary would dangle. Keep the value in a variable, or call str(). */
    std::string_view view() const && = delete;
    /** A copy of the bytes. */
    std::string str() const {
        return std::string(view());
    }
    /** Gives `age_ms`, `ttl_left_ms`, `source` and `error`. */
    const xfetch_value *operator->() const noexcept {
        return &value_;
    }
    /** What this call's callback threw, when this is an old value that stands in. */
    std::exception_ptr exception() const noexcept {
        return exception_;
    }

  private:
    friend class cache;
    xfetch_value value_{};
    std::exception_ptr exception_;
};

/** One run of a callback. It is valid until the callback returns. */
class job {
  public:
    /** Borrows a job of the C API. */
    explicit job(xfetch_job *borrowed) noexcept : job_(borrowed) {
    }
    /** See xfetch_job_key(). */
    std::string_view key() const noexcept {
        size_t size = 0;
        const void *data = xfetch_job_key(job_, &size);
        return {static_cast<const char *>(data), size};
    }
    /** See xfetch_job_previous(). */
    std::optional<std::string_view> previous() const noexcept {
        size_t size = 0;
        if (const void *data = xfetch_job_previous(job_, &size))
            return std::string_view(static_cast<const char *>(data), size);
        return std::nullopt;
    }
    /** See xfetch_job_remaining_ms(). */
    uint64_t remaining_ms() const noexcept {
        return xfetch_job_remaining_ms(job_);
    }
    /** See xfetch_job_set(). */
    void set(std::string_view bytes) {
        detail::found(xfetch_job_set(job_, bytes.data(), bytes.size()));
    }
    /** See xfetch_job_set_not_found(). */
    void set_not_found() noexcept {
        xfetch_job_set_not_found(job_);
    }
    /** See xfetch_job_set_ttl(). */
    void set_ttl(uint64_t ttl_ms, uint64_t max_stale_ms = XFETCH_AUTO) noexcept {
        xfetch_job_set_ttl(job_, ttl_ms, max_stale_ms);
    }
    /** See xfetch_job_tag(). */
    void tag(std::string_view name) {
        xfetch_status status = xfetch_job_tag(job_, name.data(), name.size());
        if (status == XFETCH_INVALID)
            throw error(status, 0, "a tag needs a cache that was opened with config.tags");
        detail::found(status);
    }
    /** The job, for the C functions. */
    xfetch_job *native() const noexcept {
        return job_;
    }

  private:
    xfetch_job *job_;
};

/** @cond */
namespace detail {

inline void give(job &to, std::string_view result) {
    to.set(result);
}

inline void give(job &to, const char *result) {
    result ? to.set(result) : to.set_not_found();
}

template <class T> void give(job &to, const std::optional<T> &result) {
    if (result)
        give(to, *result);
    else
        to.set_not_found();
}

template <class F> void run(F &function, job &current) {
    if constexpr (!std::is_invocable_v<F &, job &>)
        give(current, function());
    else if constexpr (std::is_void_v<std::invoke_result_t<F &, job &>>)
        function(current);
    else
        give(current, function(current));
}

/* The `arg` of a C callback. It borrows the caller's function, until `retain` copies that. */
template <class F> struct callback {
    using owned = std::decay_t<F>;

    F *function;
    std::exception_ptr exception{};
    std::unique_ptr<owned> copy{};

    static int recompute(xfetch_job *native, void *arg) {
        auto *self = static_cast<callback *>(arg);
        if (!self)
            return thrown; /* by the function's copy constructor */
        try {
            job current(native);
            self->copy ? run(*self->copy, current) : run(*self->function, current);
            return 0;
        } catch (...) {
            /* A thread that is cancelled unwinds with no C++ exception, and must go on. */
            if (!std::current_exception())
                throw;
            if (!self->copy)
                self->exception = std::current_exception();
            return thrown;
        }
    }

    static void *retain(void *arg) noexcept {
        auto *self = static_cast<callback *>(arg);
        try {
            return new callback{nullptr, {}, std::make_unique<owned>(*self->function)};
        } catch (...) {
            return nullptr;
        }
    }

    static void release(void *arg) noexcept {
        delete static_cast<callback *>(arg);
    }

    /* The policy, with the hooks that let the function outlive the call if `kept`. */
    static xfetch_policy hook(xfetch_policy rules, bool kept) {
        if constexpr (std::is_constructible_v<owned, F &>) {
            rules.retain = kept ? retain : nullptr;
            rules.release = kept ? release : nullptr;
        } else if (kept) {
            throw error(XFETCH_INVALID, 0, "a callback for the background must be copyable");
        }
        return rules;
    }

    bool finish(xfetch_status status, int code) const {
        if (exception && status != XFETCH_OK && status != XFETCH_NOT_FOUND)
            std::rethrow_exception(exception);
        return found(status, code);
    }
};

} // namespace detail
/** @endcond */

/** An open cache, which its destructor closes. It can be moved, and threads can share it. */
class cache {
  public:
    /** See xfetch_open(). */
    explicit cache(const xfetch_config &settings = config()) {
        xfetch_cache *opened;
        xfetch_error why;
        xfetch_status status = xfetch_open(&settings, &opened, &why);
        adopt(status, opened, why);
    }
#ifdef XFETCH_URL_H
    /** See xfetch_open_url(). A program that calls this one links `xfetch-url`. */
    explicit cache(const char *url, const xfetch_config &settings = config()) {
        xfetch_cache *opened;
        xfetch_error why;
        xfetch_status status = xfetch_open_url(url, &settings, &opened, &why);
        adopt(status, opened, why);
    }
    /** The same. */
    explicit cache(const std::string &url, const xfetch_config &settings = config())
        : cache(url.c_str(), settings) {
    }
#endif

    /** See xfetch_get(). */
    template <class F>
    value get(std::string_view key, const xfetch_policy &rules, F &&function) const {
        using callback = detail::callback<std::remove_reference_t<F>>;
        callback arg{std::addressof(function)};
        xfetch_policy hooked = callback::hook(rules, rules.strategy & XFETCH_BACKGROUND);
        value result;
        xfetch_status status = xfetch_get(native(), key.data(), key.size(), &hooked,
                                          callback::recompute, &arg, &result.value_);
        arg.finish(status, result->error);
        result.exception_ = std::move(arg.exception);
        return result;
    }
    /** The same with the default policy. */
    template <class F> value get(std::string_view key, F &&function) const {
        return get(key, policy(), function);
    }
    /** See xfetch_peek(). */
    value peek(std::string_view key) const {
        value result;
        detail::found(xfetch_peek(native(), key.data(), key.size(), &result.value_));
        return result;
    }

    /** See xfetch_set(). */
    void set(std::string_view key, const xfetch_policy &rules, std::string_view bytes) const {
        detail::found(
            xfetch_set(native(), key.data(), key.size(), &rules, bytes.data(), bytes.size()));
    }
    /** The same with the default policy. */
    void set(std::string_view key, std::string_view bytes) const {
        set(key, policy(), bytes);
    }
    /** See xfetch_invalidate(). */
    void invalidate(std::string_view key) const {
        detail::found(xfetch_invalidate(native(), key.data(), key.size()));
    }
    /** See xfetch_expire(). */
    void expire(std::string_view key) const {
        detail::found(xfetch_expire(native(), key.data(), key.size()));
    }
    /** See xfetch_invalidate_tag(). */
    void invalidate_tag(std::string_view tag) const {
        detail::found(xfetch_invalidate_tag(native(), tag.data(), tag.size()));
    }
    /** See xfetch_expire_tag(). */
    void expire_tag(std::string_view tag) const {
        detail::found(xfetch_expire_tag(native(), tag.data(), tag.size()));
    }
    /** See xfetch_clear(). */
    void clear() const {
        detail::found(xfetch_clear(native()));
    }

    /** See xfetch_refresh(). Returns false when the result is "no such thing". */
    template <class F>
    bool refresh(std::string_view key, const xfetch_policy &rules, F &&function) const {
        using callback = detail::callback<std::remove_reference_t<F>>;
        callback arg{std::addressof(function)};
        xfetch_policy hooked = callback::hook(rules, rules.strategy & XFETCH_BACKGROUND);
        return arg.finish(
            xfetch_refresh(native(), key.data(), key.size(), &hooked, callback::recompute, &arg),
            0);
    }
    /** See xfetch_schedule(). */
    template <class F>
    void schedule(std::string_view key, const xfetch_policy &rules, uint64_t period_ms,
                  F &&function) const {
        using callback = detail::callback<std::remove_reference_t<F>>;
        callback arg{std::addressof(function)};
        xfetch_policy hooked = callback::hook(rules, true);
        detail::found(xfetch_schedule(native(), key.data(), key.size(), &hooked, period_ms,
                                      callback::recompute, &arg));
    }
    /** See xfetch_unschedule(). Returns false when the key had no schedule. */
    bool unschedule(std::string_view key) const {
        return detail::found(xfetch_unschedule(native(), key.data(), key.size()));
    }

    /** See xfetch_stats(). */
    xfetch_counters stats() const {
        xfetch_counters counters = XFETCH_COUNTERS_INIT;
        detail::found(xfetch_stats(native(), &counters));
        return counters;
    }
    /** The cache, for the C functions. It stays this object's. */
    xfetch_cache *native() const noexcept {
        return cache_.get();
    }

  private:
    struct closer {
        void operator()(xfetch_cache *opened) const noexcept {
            xfetch_close(opened);
        }
    };

    void adopt(xfetch_status status, xfetch_cache *opened, const xfetch_error &why) {
        if (status != XFETCH_OK)
            throw error(status, 0, why.message);
        cache_.reset(opened);
    }

    std::unique_ptr<xfetch_cache, closer> cache_;
};

} // namespace xfetch

#endif
