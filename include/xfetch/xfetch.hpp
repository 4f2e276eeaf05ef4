/**
 * @file xfetch.hpp
 * @brief A thin layer over xfetch.h for C++17.
 *
 * @code
 * xfetch::cache cache;
 * xfetch::value page = cache.get("/home", [&] { return render_home(); });
 * std::cout << page.view();
 * xfetch::object<std::regex> rule = cache.get<std::regex>("rule", [] { return load_rule(); });
 * @endcode
 *
 * Each member does what the C function of the same name does. A status other than ::XFETCH_OK and
 * ::XFETCH_NOT_FOUND is thrown as an xfetch::error.
 *
 * @par Callbacks
 * A callback takes an `xfetch::job &`, or nothing. It returns the value, as anything that converts
 * to `std::string_view`; or a `std::optional` of that, which is empty for "no such thing"; or
 * nothing, once it has given its result to the job. A null `char *` is "no such thing" too.
 *
 * With ::XFETCH_BACKGROUND or ::XFETCH_DETACH, and for a schedule, the callback is copied and may
 * run after the call has returned. It must then capture by value, or refer only to things that
 * outlive the cache.
 *
 * @par Objects
 * A call that is given a type, such as `get<T>`, gives an xfetch::object, which all callers in the
 * process share. Its callback returns a `T`, or a `std::optional` or `std::unique_ptr` of one. Any
 * backend but memory needs an xfetch::codec for the type.
 *
 * @par Exceptions
 * An exception from a callback is a failure, and starts a backoff. A get or refresh that ran the
 * callback on its own thread rethrows it. Every other caller, in any process, gets an xfetch::error
 * with the same `what()`. Throw an xfetch::failure to give them a code as well. Where the policy
 * lets an old value stand in, the call returns that instead. No exception leaves a worker, a hook
 * or xfetch::async::dispatch().
 */
#ifndef XFETCH_XFETCH_HPP
#define XFETCH_XFETCH_HPP

#include <xfetch/async.h>
#include <xfetch/inspect.h>
#include <xfetch/object.h>
#include <xfetch/origin.h>
#if __has_include(<xfetch/url.h>)
#include <xfetch/url.h>
#endif

#include <atomic>
#include <climits>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

/** The C++ interface. */
namespace xfetch {

/** The error code of a callback that threw an exception without a code of its own. */
inline constexpr int thrown = INT_MIN;

/** A call that failed. */
class error : public std::runtime_error {
  public:
    /** Without a `message`, `what()` is the status in words. */
    explicit error(xfetch_status why, int callback_code = 0, const char *message = nullptr)
        : std::runtime_error(message && *message ? message : xfetch_strerror(why)), status_(why),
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

/** What a callback throws to describe its failure. See xfetch_job_fail(). */
class failure : public error {
  public:
    /** A `callback_code` of 0 stands for xfetch::thrown. */
    failure(int callback_code, const std::string &message, unsigned fail_flags = 0,
            uint64_t pause_ms = XFETCH_AUTO)
        : error(XFETCH_RECOMPUTE_FAILED, callback_code ? callback_code : thrown, message.c_str()),
          flags(fail_flags), retry_after_ms(pause_ms) {
    }
    unsigned flags;          /**< ::XFETCH_FAIL_FINAL and ::XFETCH_FAIL_ORIGIN. */
    uint64_t retry_after_ms; /**< The pause, or ::XFETCH_AUTO for the policy's backoff. */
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

/** The hooks of an ::xfetch_config, as functions that may capture. Each is optional. */
struct hooks {
    std::function<void(xfetch_log_level, std::string_view)> log; /**< What it throws is dropped. */
    std::function<void(const xfetch_event &)> on_event;          /**< The same. */
    std::function<uint64_t()> now_ns;                            /**< It must not throw. */
};

/** The key of an ::xfetch_event or an ::xfetch_key_state. */
template <class Report> std::string_view key_of(const Report &report) noexcept {
    return {static_cast<const char *>(report.key), report.key_size};
}

/** The name of a tag in an ::xfetch_key_state. */
inline std::string_view name_of(const xfetch_tag_state &tag) noexcept {
    return {static_cast<const char *>(tag.name), tag.name_size};
}

/**
 * Specialise this to say how a `T` is stored. The first two members go together.
 *
 * @code
 * template <> struct xfetch::codec<json> {
 *     static std::string encode(const json &);
 *     static json decode(std::string_view); // If it throws, the bytes are a miss.
 *     static size_t weight(const json &);   // The memory that it holds.
 * };
 * @endcode
 *
 * Without `weight`, an object counts as `sizeof(T)`, plus its encoded size or, for a container
 * without a codec, the size of its elements.
 */
template <class T> struct codec {};

/** @cond */
namespace detail {

struct access;

inline bool found(xfetch_status status, int code = 0, const char *message = nullptr) {
    if (status != XFETCH_OK && status != XFETCH_NOT_FOUND)
        throw error(status, code, message);
    return status == XFETCH_OK;
}

template <template <class> class Use, class T, class = void> constexpr bool has = false;
template <template <class> class Use, class T>
constexpr bool has<Use, T, std::void_t<Use<T>>> = true;
template <class T> using encoding = decltype(codec<T>::encode(std::declval<const T &>()));
template <class T> using weighing = decltype(codec<T>::weight(std::declval<const T &>()));
template <class T>
using elements = decltype(std::declval<const T &>().size() * sizeof(typename T::value_type));

template <class T> struct type_of {
    static size_t weight([[maybe_unused]] const T &made, [[maybe_unused]] size_t encoded_size) {
        if constexpr (has<weighing, T>)
            return codec<T>::weight(made);
        else if constexpr (!has<encoding, T> && has<elements, T>)
            return sizeof(T) + made.size() * sizeof(typename T::value_type);
        else
            return sizeof(T) + encoded_size;
    }
    static void *decode([[maybe_unused]] const void *data, [[maybe_unused]] size_t size,
                        [[maybe_unused]] size_t *weighs, void *) noexcept try {
        std::unique_ptr<T> made;
        if constexpr (has<encoding, T>) {
            made.reset(new T(codec<T>::decode({static_cast<const char *>(data), size})));
            *weighs = weight(*made, size);
        }
        return made.release();
    } catch (...) {
        return nullptr;
    }
    static void destroy(void *made, void *) noexcept {
        delete static_cast<T *>(made);
    }
    /* A linker may merge the functions of two types, but never their variables. */
    static inline char identity;
    static constexpr xfetch_type native = {has<encoding, T> ? decode : nullptr, destroy, &identity};
};

/* The type of a call, where `void` stands for bytes. */
template <class T> inline constexpr const xfetch_type *type = &type_of<T>::native;
template <> inline constexpr const xfetch_type *type<void> = nullptr;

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
    /** Why the recompute failed, when this is an old value that stands in. */
    std::string_view message() const noexcept {
        return xfetch_value_message(&value_);
    }
    /** What this call's callback threw, when this is an old value that stands in. */
    std::exception_ptr exception() const noexcept {
        return exception_;
    }

  private:
    friend struct detail::access;
    xfetch_value value_{};
    std::exception_ptr exception_;
};

/** A shared, constant `T`, or "no such thing". It can be moved, and may outlive its cache. */
template <class T> class object {
  public:
    /** An empty one. */
    object() noexcept = default;
    /** The object, or null. */
    const T *get() const noexcept {
        return static_cast<const T *>(xfetch_value_object(value_.operator->()));
    }
    /** False for "no such thing". */
    explicit operator bool() const noexcept {
        return get() != nullptr;
    }
    /** The object, which lasts as long as this does. */
    const T &operator*() const noexcept {
        return *get();
    }
    /** The same. */
    const T *operator->() const noexcept {
        return get();
    }
    /** The value that it belongs to, with its bytes, age and source. */
    const xfetch::value &value() const noexcept {
        return value_;
    }
    /** Turns it into a pointer that can be copied, for the price of an allocation. */
    operator std::shared_ptr<const T>() && {
        const T *shared = get();
        return {std::make_shared<xfetch::value>(std::move(value_)), shared};
    }

  private:
    friend struct detail::access;
    explicit object(xfetch::value &&whole) noexcept : value_(std::move(whole)) {
    }
    xfetch::value value_;
};

/** What a call gives: an xfetch::object for a type, and an xfetch::value for `void`. */
template <class T> using result = std::conditional_t<std::is_void_v<T>, value, object<T>>;

/** How one key of a batch, or a call on an event loop, ended. */
template <class T = void> class answer {
  public:
    /** What the C function gives. */
    xfetch_status status() const noexcept {
        return status_;
    }
    /** Moves the result out, or throws the xfetch::error that a blocking get would. */
    result<T> take();

  private:
    friend struct detail::access;
    xfetch_status status_ = XFETCH_OK;
    value value_;
};

/** @cond */
struct detail::access {
    static xfetch_value *native(value &of) noexcept {
        return &of.value_;
    }
    template <class T> static result<T> wrap(value &&whole, std::exception_ptr exception) noexcept {
        whole.exception_ = std::move(exception);
        return result<T>(std::move(whole));
    }
    template <class T> static answer<T> adopt(xfetch_status status, xfetch_value &taken) noexcept {
        answer<T> made;
        made.status_ = status;
        made.value_.value_ = std::exchange(taken, {});
        return made;
    }
};

template <class T> result<T> answer<T>::take() {
    detail::found(status_, value_->error, value_.message().data());
    return detail::access::wrap<T>(std::move(value_), nullptr);
}
/** @endcond */

/** One run of a callback. It is valid until the callback returns. */
class job {
  public:
    /** Borrows a job of the C API, and the type of its policy if it has one. */
    explicit job(xfetch_job *borrowed, const xfetch_type *type = nullptr) noexcept
        : job_(borrowed), type_(type) {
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
    /** See xfetch_job_reserve(). */
    char *reserve(size_t size) {
        if (void *room = xfetch_job_reserve(job_, size))
            return static_cast<char *>(room);
        throw error(size > XFETCH_MAX_VALUE_SIZE ? XFETCH_TOO_LARGE : XFETCH_NO_MEMORY);
    }
    /** See xfetch_job_set_object(). It gives the codec's bytes too. Null is "no such thing". */
    template <class T> void set_object(std::unique_ptr<T> made) {
        if (type_ != detail::type<T>)
            throw error(XFETCH_INVALID, 0, "the object is not of the type that was asked for");
        if (!made)
            return set_not_found();
        size_t size = 0;
        if constexpr (detail::has<detail::encoding, T>) {
            const auto &bytes = codec<T>::encode(*made);
            size = std::string_view(bytes).size();
            set(bytes);
        }
        size_t weight = detail::type_of<T>::weight(*made, size);
        detail::found(xfetch_job_set_object(job_, made.release(), weight));
    }
    /** The same for an object that can be moved. */
    template <class T> void set_object(T made) {
        set_object(std::make_unique<T>(std::move(made)));
    }
    /** See xfetch_job_keep(). */
    void keep() {
        xfetch_status status = xfetch_job_keep(job_);
        if (status != XFETCH_OK)
            throw error(status);
    }
    /** Describes why one job of a batch gets no result. See xfetch_job_fail(). */
    void fail(const std::string &message, unsigned flags = 0,
              uint64_t retry_after_ms = XFETCH_AUTO) noexcept {
        xfetch_job_fail(job_, flags, retry_after_ms, message.c_str());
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
    const xfetch_type *type_;
};

/** @cond */
namespace detail {

template <class R> constexpr bool is_optional = false;
template <class R> constexpr bool is_optional<std::optional<R>> = true;

/* Gives what a callback returned to its job. */
template <class T, class R> void give(job &to, R &&given) {
    using plain = std::decay_t<R>;
    if constexpr (is_optional<plain> && !std::is_same_v<plain, T>) {
        given ? give<T>(to, *std::forward<R>(given)) : to.set_not_found();
    } else if constexpr (std::is_same_v<plain, std::nullopt_t>) {
        to.set_not_found();
    } else if constexpr (std::is_void_v<T> && std::is_convertible_v<R, const char *>) {
        const char *text = given;
        text ? to.set(text) : to.set_not_found();
    } else if constexpr (std::is_void_v<T>) {
        to.set(given);
    } else if constexpr (std::is_same_v<plain, std::unique_ptr<T>>) {
        to.set_object(std::forward<R>(given));
    } else {
        to.set_object(std::make_unique<T>(std::forward<R>(given)));
    }
}

template <class T, class F> void run(F &function, job &current) {
    if constexpr (!std::is_invocable_v<F &, job &>)
        give<T>(current, function());
    else if constexpr (std::is_void_v<std::invoke_result_t<F &, job &>>)
        function(current);
    else
        give<T>(current, function(current));
}

/* Tells a job what was thrown, and returns the code to fail with. */
inline int describe(xfetch_job *failed, const std::exception_ptr &exception) noexcept {
    try {
        std::rethrow_exception(exception);
    } catch (const failure &described) {
        xfetch_job_fail(failed, described.flags, described.retry_after_ms, described.what());
        return described.code();
    } catch (const error &nested) {
        xfetch_job_fail(failed, 0, XFETCH_AUTO, nested.what());
        return nested.code() ? nested.code() : thrown;
    } catch (const std::exception &other) {
        xfetch_job_fail(failed, 0, XFETCH_AUTO, other.what());
    } catch (...) { /* It has no words to pass on. */
    }
    return thrown;
}

template <class T> xfetch_policy typed(xfetch_policy rules) noexcept {
    rules.type = std::is_void_v<T> ? rules.type : type<T>;
    return rules;
}

/* The `arg` of a C callback. It borrows the caller's function, until `retain` copies that. */
template <class T, class F> struct callback {
    using owned = std::decay_t<F>;

    F *function;
    std::exception_ptr exception{};
    std::unique_ptr<owned> copy{};

    template <class Call>
    static int guarded(xfetch_job *const *jobs, size_t count, void *arg, Call call) {
        auto *self = static_cast<callback *>(arg);
        if (!self)
            return thrown; /* by the function's copy constructor */
        try {
            self->copy ? call(*self->copy) : call(*self->function);
            return 0;
        } catch (...) {
            /* A thread that is cancelled unwinds with no C++ exception, and must go on. */
            if (!std::current_exception())
                throw;
            if (!self->copy)
                self->exception = std::current_exception();
            int code = thrown;
            for (size_t i = 0; i < count; i++)
                code = describe(jobs[i], std::current_exception());
            return code;
        }
    }

    static int recompute(xfetch_job *native, void *arg) {
        job current(native, type<T>);
        return guarded(&native, 1, arg, [&](auto &chosen) { run<T>(chosen, current); });
    }

    static int recompute_many(xfetch_job *const *natives, size_t count, void *arg) {
        return guarded(natives, count, arg, [&](auto &chosen) {
            std::vector<job> jobs;
            for (size_t i = 0; i < count; i++)
                jobs.emplace_back(natives[i], type<T>);
            chosen(jobs);
        });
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

    /* The policy, with the type, and with the hooks that let the function outlive the call. */
    static xfetch_policy hook(xfetch_policy rules, bool scheduled = false) {
        bool kept = scheduled || rules.strategy & (XFETCH_BACKGROUND | XFETCH_DETACH);
        if constexpr (std::is_constructible_v<owned, F &>) {
            rules.retain = kept ? retain : nullptr;
            rules.release = kept ? release : nullptr;
        } else if (kept) {
            throw error(XFETCH_INVALID, 0, "a callback for the background must be copyable");
        }
        return typed<T>(rules);
    }

    bool finish(xfetch_status status, const value &got) const {
        if (status == XFETCH_OK || status == XFETCH_NOT_FOUND)
            return status == XFETCH_OK;
        if (exception)
            std::rethrow_exception(exception);
        throw error(status, got->error, got.message().data());
    }
};

/* A batch's items, with copies of their keys. */
template <class T> struct batch {
    std::vector<std::string> keys;
    std::vector<xfetch_item> items;
    std::vector<answer<T>> answers;

    template <class Keys> explicit batch(const Keys &given) {
        for (auto &&key : given)
            keys.emplace_back(std::string_view(key));
        for (const std::string &key : keys)
            items.push_back({key.data(), key.size(), XFETCH_OK, {}});
        answers.reserve(keys.size());
    }

    std::vector<answer<T>> take() noexcept {
        for (xfetch_item &item : items)
            answers.push_back(access::adopt<T>(item.status, item.value));
        return std::move(answers);
    }
};

/* The `arg` of a C callback that must not throw. The first exception waits until the call ends. */
template <class F> struct visitor {
    F &function;
    std::exception_ptr exception{};

    template <class... Args> bool goes_on(const Args &...args) noexcept try {
        if (exception)
            return false;
        if constexpr (std::is_void_v<decltype(function(args...))>)
            return function(args...), true;
        else
            return function(args...);
    } catch (...) {
        exception = std::current_exception();
        return false;
    }

    template <class State> static int visit(const State *state, void *arg) noexcept {
        return !static_cast<visitor *>(arg)->goes_on(*state);
    }

    static void report(xfetch_log_level level, const char *topic, const char *message,
                       void *arg) noexcept {
        static_cast<visitor *>(arg)->goes_on(level, topic, message);
    }

    xfetch_status finish(xfetch_status status) const {
        if (exception)
            std::rethrow_exception(exception);
        return status;
    }
};

/* A config that leads to these hooks. */
inline xfetch_config with_hooks(xfetch_config settings, hooks *to) {
    if (!to->log && !to->on_event && !to->now_ns)
        return settings;
    if (settings.user)
        throw error(XFETCH_INVALID, 0, "xfetch::hooks need config.user for themselves");
    settings.user = to;
    if (to->log)
        settings.log = [](void *user, xfetch_log_level level, const char *message) {
            visitor<decltype(hooks::log)>{static_cast<hooks *>(user)->log}.goes_on(level, message);
        };
    if (to->on_event)
        settings.on_event = [](void *user, const xfetch_event *event) {
            visitor<decltype(hooks::on_event)>{static_cast<hooks *>(user)->on_event}.goes_on(
                *event);
        };
    if (to->now_ns)
        settings.now_ns = [](void *user) noexcept { return static_cast<hooks *>(user)->now_ns(); };
    return settings;
}

} // namespace detail
/** @endcond */

/** An open cache, which its destructor closes. It can be moved, and threads can share it. */
class cache {
  public:
    /** See xfetch_open(). */
    explicit cache(const xfetch_config &settings = config(), hooks functions = {}) {
        open(settings, std::move(functions), xfetch_open);
    }
#ifdef XFETCH_URL_H
    /** See xfetch_open_url(). A program that calls this one links `xfetch-url`. */
    explicit cache(const char *url, const xfetch_config &settings = config(),
                   hooks functions = {}) {
        open(settings, std::move(functions),
             [url](auto... rest) { return xfetch_open_url(url, rest...); });
    }
    /** The same. */
    explicit cache(const std::string &url, const xfetch_config &settings = config(),
                   hooks functions = {})
        : cache(url.c_str(), settings, std::move(functions)) {
    }
#endif

    /** See xfetch_get(). */
    template <class T = void, class F>
    result<T> get(std::string_view key, const xfetch_policy &rules, F &&function) const {
        detail::callback<T, std::remove_reference_t<F>> arg{std::addressof(function)};
        xfetch_policy hooked = arg.hook(rules);
        value got;
        arg.finish(xfetch_get(native(), key.data(), key.size(), &hooked, arg.recompute, &arg,
                              detail::access::native(got)),
                   got);
        return detail::access::wrap<T>(std::move(got), std::move(arg.exception));
    }
    /** The same with the default policy. */
    template <class T = void, class F> result<T> get(std::string_view key, F &&function) const {
        return get<T>(key, policy(), function);
    }
    /**
     * See xfetch_get_many(). `keys` is any range of strings, and the answers are in its order. The
     * callback takes a `std::vector<xfetch::job> &`, and gives each job its result.
     */
    template <class T = void, class Keys = std::initializer_list<std::string_view>, class F>
    std::vector<answer<T>> get_many(const Keys &keys, const xfetch_policy &rules,
                                    F &&function) const {
        detail::callback<T, std::remove_reference_t<F>> arg{std::addressof(function)};
        xfetch_policy hooked = arg.hook(rules);
        detail::batch<T> all(keys);
        detail::found(xfetch_get_many(native(), all.items.data(), all.items.size(), &hooked,
                                      arg.recompute_many, &arg));
        return all.take();
    }
    /** See xfetch_peek(). */
    value peek(std::string_view key) const {
        value got;
        detail::found(xfetch_peek(native(), key.data(), key.size(), detail::access::native(got)));
        return got;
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
    /** See xfetch_invalidate_value(). */
    void invalidate_value(std::string_view key, const value &seen) const {
        detail::found(xfetch_invalidate_value(native(), key.data(), key.size(), seen.operator->()));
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
    template <class T = void, class F>
    bool refresh(std::string_view key, const xfetch_policy &rules, F &&function) const {
        detail::callback<T, std::remove_reference_t<F>> arg{std::addressof(function)};
        xfetch_policy hooked = arg.hook(rules);
        return arg.finish(
            xfetch_refresh(native(), key.data(), key.size(), &hooked, arg.recompute, &arg), {});
    }
    /** See xfetch_schedule(). */
    template <class T = void, class F>
    void schedule(std::string_view key, const xfetch_policy &rules, uint64_t period_ms,
                  F &&function) const {
        detail::callback<T, std::remove_reference_t<F>> arg{std::addressof(function)};
        xfetch_policy hooked = arg.hook(rules, true);
        detail::found(xfetch_schedule(native(), key.data(), key.size(), &hooked, period_ms,
                                      arg.recompute, &arg));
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
    /** See xfetch_prometheus(). */
    std::string prometheus(const char *name = nullptr) const {
        std::string text;
        for (size_t size = 8192; size > text.size();) {
            text.resize(size);
            size = xfetch_prometheus(native(), name, text.data(), size + 1);
            text.resize(size < text.size() ? size : text.size());
        }
        return text;
    }
    /** See xfetch_inspect(). `visit` takes an ::xfetch_key_state. Returns whether it was called. */
    template <class F> bool inspect(std::string_view key, F &&visit) const {
        detail::visitor<F> arg{visit};
        return detail::found(arg.finish(
            xfetch_inspect(native(), key.data(), key.size(), detail::visitor<F>::visit, &arg)));
    }
    /** See xfetch_list(). `visit` takes an ::xfetch_key_state, and may return false to stop. */
    template <class F> void list(std::string_view prefix, F &&visit) const {
        detail::visitor<F> arg{visit};
        detail::found(arg.finish(
            xfetch_list(native(), prefix.data(), prefix.size(), detail::visitor<F>::visit, &arg)));
    }
    /** See xfetch_origins(). `visit` takes an ::xfetch_origin_state, and is otherwise as above. */
    template <class F> void origins(F &&visit) const {
        detail::visitor<F> arg{visit};
        detail::found(arg.finish(xfetch_origins(native(), detail::visitor<F>::visit, &arg)));
    }
    /** See xfetch_shared_origins(). */
    template <class F> void shared_origins(const char *name, F &&visit) const {
        detail::visitor<F> arg{visit};
        detail::found(
            arg.finish(xfetch_shared_origins(native(), name, detail::visitor<F>::visit, &arg)));
    }
    /** See xfetch_check(). `report` takes a level, a topic and a message. False after an error. */
    template <class F> bool check(F &&report) const {
        detail::visitor<F> arg{report};
        xfetch_status status = arg.finish(xfetch_check(native(), arg.report, &arg));
        return status != XFETCH_BACKEND_FAILED && detail::found(status);
    }
    /** The cache, for the C functions. It stays this object's. */
    xfetch_cache *native() const noexcept {
        return cache_.get();
    }

  private:
    friend class async;
    struct closer {
        std::shared_ptr<hooks> functions;
        void operator()(xfetch_cache *opened) const noexcept {
            xfetch_close(opened);
        }
    };

    template <class F> void open(const xfetch_config &settings, hooks functions, F open_natively) {
        auto &kept = cache_.get_deleter().functions = std::make_shared<hooks>(std::move(functions));
        xfetch_config hooked = detail::with_hooks(settings, kept.get());
        xfetch_cache *opened;
        xfetch_error why;
        xfetch_status status = open_natively(&hooked, &opened, &why);
        if (status != XFETCH_OK)
            throw error(status, 0, why.message);
        cache_.reset(opened);
    }

    std::unique_ptr<xfetch_cache, closer> cache_;
};

/**
 * A job on an event loop. Copy it to wherever its result arrives, on any thread. When the last copy
 * goes before it is finished, the job fails: with what its `start` threw, if that threw.
 */
class async_job {
  public:
    /** Takes over a job of the C API, and the type of its policy if it has one. */
    explicit async_job(xfetch_job *started, const xfetch_type *type = nullptr)
        : state_(std::make_shared<state>(started, type)) {
    }
    /** The job, for its key, TTL, tags and result. It throws once the job is finished. */
    job *operator->() const {
        if (!state_ || !state_->current.native())
            throw error(XFETCH_INVALID, 0, "the job is finished");
        return &state_->current;
    }
    /** Ends the job with the result that it has been given. */
    void finish() const {
        operator->();
        state_->end(nullptr);
    }
    /**
     * Ends the job with what a blocking callback, which is called at once, returns or throws. For
     * an object, name its type.
     */
    template <class T = void, class F> void finish(F &&function) const {
        job &current = *operator->();
        std::exception_ptr exception;
        try {
            detail::run<T>(function, current);
        } catch (...) {
            if (!(exception = std::current_exception()))
                throw; /* The thread is being cancelled. */
        }
        state_->end(exception);
    }

  private:
    friend class async;
    struct state {
        job current;
        std::exception_ptr from_start;

        state(xfetch_job *started, const xfetch_type *type) noexcept : current(started, type) {
        }
        ~state() {
            if (current.native() && !from_start)
                xfetch_job_fail(current.native(), 0, XFETCH_AUTO, "the job was dropped unfinished");
            if (current.native())
                end(from_start, thrown);
        }
        void end(const std::exception_ptr &exception, int otherwise = 0) noexcept {
            xfetch_job *ended = std::exchange(current, job(nullptr)).native();
            xfetch_async_finish(ended, exception ? detail::describe(ended, exception) : otherwise);
        }
    };
    std::shared_ptr<state> state_;
};

/** A get in progress on an event loop. Dropping this lets the get go on. */
class call {
  public:
    /** See xfetch_async_cancel(). It does nothing once `done` has been called. */
    void cancel() const noexcept {
        if (auto pending = pending_.lock(); pending && *pending)
            xfetch_async_cancel(*pending);
    }

  private:
    friend class async;
    std::weak_ptr<xfetch_call *> pending_;
};

/**
 * One event loop's handle on a cache, as in async.h.
 *
 * A get's `start` takes an xfetch::async_job, and its `done` an xfetch::answer. A batch's take a
 * `std::vector` of those. A write's `done` takes an ::xfetch_status. All are moved or copied into
 * the call. A call that fails at submission throws, and never calls its `done`.
 */
class async {
  public:
    /** See xfetch_async_open(). */
    explicit async(const cache &of) : state_(std::make_shared<state>()) {
        state_->functions = of.cache_.get_deleter().functions;
        detail::found(xfetch_async_open(of.native(), &state_->native));
    }
    /** Leaves `other` empty. */
    async(async &&other) noexcept = default;
    /** Closes the handle that it had. */
    async &operator=(async &&other) noexcept {
        std::shared_ptr<state> taken = std::move(other.state_);
        close();
        state_ = std::move(taken);
        return *this;
    }
    /** See xfetch_async_close(). */
    ~async() {
        close();
    }
    /** See xfetch_async_fd(). */
    int fd() const noexcept {
        return xfetch_async_fd(native());
    }
    /** See xfetch_async_dispatch(). Returns the first exception of a `done` since the last time. */
    std::exception_ptr dispatch() noexcept {
        std::shared_ptr<state> held = state_;
        xfetch_async_dispatch(native());
        return std::exchange(held->from_done, nullptr);
    }

    /** See xfetch_async_get(). */
    template <class T = void, class Start, class Done>
    call get(std::string_view key, const xfetch_policy &rules, Start start, Done done) {
        auto start_one = [start = std::move(start)](std::vector<async_job> jobs) mutable {
            start(jobs[0]);
        };
        auto done_one = [done = std::move(done)](xfetch_status status, xfetch_value *got) mutable {
            done(detail::access::adopt<T>(status, *got));
        };
        return submit<T>(rules, std::move(start_one), std::move(done_one),
                         [&](auto *r, auto *hooked) {
                             return xfetch_async_get(native(), key.data(), key.size(), hooked,
                                                     r->on_start, r->on_done, r, &r->pending);
                         });
    }
    /** See xfetch_async_get_many(). `keys` is any range of strings, and is copied. */
    template <class T = void, class Keys = std::initializer_list<std::string_view>, class Start,
              class Done>
    call get_many(const Keys &keys, const xfetch_policy &rules, Start start, Done done) {
        auto all = std::make_shared<detail::batch<T>>(keys);
        auto start_all = [start = std::move(start)](std::vector<async_job> jobs) mutable {
            start(jobs);
        };
        auto done_all = [done = std::move(done), all](xfetch_status, xfetch_value *) mutable {
            done(all->take());
        };
        return submit<T>(
            rules, std::move(start_all), std::move(done_all), [&](auto *r, auto *hooked) {
                return xfetch_async_get_many(native(), all->items.data(), all->items.size(), hooked,
                                             r->on_start_many, r->on_done_many, r, &r->pending);
            });
    }

    /** See xfetch_async_set(). */
    template <class Done>
    void set(std::string_view key, const xfetch_policy &rules, std::string_view bytes, Done done) {
        write(xfetch_async_set, std::move(done), key, &rules, bytes.data(), bytes.size());
    }
    /** See xfetch_async_invalidate(). */
    template <class Done> void invalidate(std::string_view key, Done done) {
        write(xfetch_async_invalidate, std::move(done), key);
    }
    /** See xfetch_async_invalidate_value(). */
    template <class Done>
    void invalidate_value(std::string_view key, const value &seen, Done done) {
        write(xfetch_async_invalidate_value, std::move(done), key, seen.operator->());
    }
    /** See xfetch_async_expire(). */
    template <class Done> void expire(std::string_view key, Done done) {
        write(xfetch_async_expire, std::move(done), key);
    }
    /** See xfetch_async_invalidate_tag(). */
    template <class Done> void invalidate_tag(std::string_view tag, Done done) {
        write(xfetch_async_invalidate_tag, std::move(done), tag);
    }
    /** See xfetch_async_expire_tag(). */
    template <class Done> void expire_tag(std::string_view tag, Done done) {
        write(xfetch_async_expire_tag, std::move(done), tag);
    }
    /** The handle, for the C functions. It stays this object's. */
    xfetch_async *native() const noexcept {
        return state_ ? state_->native : nullptr;
    }

  private:
    /* A call that runs callbacks holds it, since one of them may destroy this object. */
    struct state {
        xfetch_async *native = nullptr;
        std::shared_ptr<hooks> functions; /* the cache's, which may be closed first */
        std::exception_ptr from_done;
    };

    /* The state stays meanwhile, since a `done` may use this object, or even assign to it. */
    void close() noexcept {
        while (std::shared_ptr<state> held = state_) {
            xfetch_async_close(held->native);
            if (state_ == held)
                state_ = nullptr;
        }
    }

    /* The `arg` of a call. It owns itself until `done` has fired and each `retain` is released. */
    template <class T, class Start, class Done> struct request {
        state *owner;
        Start start;
        std::optional<Done> done;
        std::shared_ptr<request> self;
        std::atomic<size_t> uses{1};
        xfetch_call *pending = nullptr;

        request(state *of, Start first, Done last)
            : owner(of), start(std::move(first)), done(std::move(last)) {
        }
        static void *retain(void *arg) noexcept {
            static_cast<request *>(arg)->uses++;
            return arg;
        }
        static void release(void *arg) noexcept {
            if (auto *r = static_cast<request *>(arg); --r->uses == 0)
                std::exchange(r->self, nullptr);
        }
        static void on_start_many(xfetch_job *const *natives, size_t count, void *arg) noexcept {
            std::shared_ptr<request> r = static_cast<request *>(arg)->self;
            std::vector<async_job> jobs;
            try {
                jobs.reserve(count);
                while (jobs.size() < count)
                    jobs.emplace_back(natives[jobs.size()], detail::type<T>);
                r->start(jobs);
            } catch (...) {
                for (async_job &started : jobs)
                    started.state_->from_start = std::current_exception();
                for (size_t i = jobs.size(); i < count; i++)
                    xfetch_async_finish(natives[i], thrown);
            }
        }
        static void on_start(xfetch_job *started, void *arg) noexcept {
            on_start_many(&started, 1, arg);
        }
        static void on_done(xfetch_status status, xfetch_value *got, void *arg) {
            auto end = [](request *ended) {
                ended->done.reset();
                release(ended);
            };
            std::unique_ptr<request, decltype(end)> r(static_cast<request *>(arg), end);
            r->pending = nullptr;
            try {
                (*r->done)(status, got);
            } catch (...) {
                if (!std::current_exception())
                    throw; /* The thread is being cancelled, which it can be during a hit. */
                if (!r->owner->from_done)
                    r->owner->from_done = std::current_exception();
            }
        }
        static void on_done_many(xfetch_status status, xfetch_item *, size_t, void *arg) noexcept {
            on_done(status, nullptr, arg);
        }
    };

    template <class T, class Start, class Done, class Send>
    call submit(const xfetch_policy &rules, Start start, Done done, Send send) {
        std::shared_ptr<state> held = state_;
        auto r = std::make_shared<request<T, Start, Done>>(held.get(), std::move(start),
                                                           std::move(done));
        xfetch_policy hooked = detail::typed<T>(rules);
        hooked.retain = r->retain;
        hooked.release = r->release;
        r->self = r;
        if (xfetch_status status = send(r.get(), &hooked); status != XFETCH_OK) {
            r->self = nullptr;
            throw error(status);
        }
        call made;
        made.pending_ = std::shared_ptr<xfetch_call *>(r, &r->pending);
        return made;
    }

    template <class Write, class Done, class... Rest>
    void write(Write function, Done done, std::string_view name, Rest... rest) {
        auto tell = [done = std::move(done)](xfetch_status status, xfetch_value *) mutable {
            done(status);
        };
        submit<void>(policy(), nullptr, std::move(tell), [&](auto *r, auto *) {
            return function(native(), name.data(), name.size(), rest..., r->on_done, r);
        });
    }

    std::shared_ptr<state> state_;
};

} // namespace xfetch

#endif
