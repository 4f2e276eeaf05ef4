/* Reads the command line. No message repeats a word of it, since any word may be a misplaced URL
 * with its password. */
#include "backends/net/parameters.h"
#include "command/command.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char HELP[] =
    "Usage: xfetch [--url URL] ACTION [OPTION]... [KEY]...\n"
    "Looks into a cache, changes it, or caches the output of a command.\n"
    "\n"
    "  show KEY...             print each key's age, TTL, size, tags, holder and failures\n"
    "  list [PREFIX]           list the keys\n"
    "      --sort FIELD        by key, size, time (to recompute) or age; largest first\n"
    "      --limit N           stop after N keys\n"
    "  invalidate [KEY]...     remove values\n"
    "  expire [KEY]...         make values stale\n"
    "      --tag TAG           also every value with this tag; may be repeated\n"
    "  clear                   remove every value of this cache\n"
    "  check                   try the backend, and name what is wrong or risky\n"
    "  origins [NAME]          print the fleet's limit on each origin that has had trouble\n"
    "  set KEY                 store standard input; takes --ttl and the stale windows\n"
    "  get KEY -- COMMAND...   print COMMAND's output, and run it only on a miss\n"
    "      --ttl TIME          keep output this long, and take none older (default 60s)\n"
    "      --stale TIME        then serve it for this long while COMMAND reruns behind\n"
    "      --stale-if-error TIME  or for this long when COMMAND fails\n"
    "      --wait TIME         wait this long at most for another caller (default no limit)\n"
    "      --timeout TIME      stop COMMAND after this long (default no limit)\n"
    "      --refresh           run COMMAND even if its output is cached\n"
    "      --tag TAG           give the output a tag; may be repeated\n"
    "\n"
    "  -u, --url URL           the cache, such as redis://HOST?prefix=shop: or\n"
    "                          shm:///dev/shm/shop (default $XFETCH_URL)\n"
    "  -j, --json              print one JSON object on each line\n"
    "  -e, --escaped           read \\xHH in keys and tags as a byte, as the output has it\n"
    "  -h, --help; --version\n"
    "\n"
    "TIME is like 90, 250ms, 1.5s, 10m, 2h or 7d, or is forever.\n"
    "Exit status: 0 done, 1 no such key, 2 bad usage, 3 the backend failed, 4 it cannot do that.\n"
    "get ends with COMMAND's status, 124 when a time ran out, or 125 for its own failure.\n";

static const action ACTIONS[] = {
    {"show", run_show, "", 1, SIZE_MAX, "one or more keys"},
    {"list", run_list, "ol", 0, 1, "one prefix at most"},
    {"invalidate", run_invalidate, "g", 1, SIZE_MAX, "a key or --tag"},
    {"expire", run_expire, "g", 1, SIZE_MAX, "a key or --tag"},
    {"clear", run_clear, "", 0, 0, "no operand"},
    {"check", run_check, "", 0, 0, "no operand"},
    {"origins", run_origins, "", 0, 1, "one name at most"},
    {"set", run_set, "tsS", 1, 1, "one key"},
    {"get", run_get, "gtsSwTr", 1, 1, "KEY -- COMMAND"},
};

static const char COMMON_OPTIONS[] = "ujehV";
static const struct option OPTIONS[] = {{"url", required_argument, NULL, 'u'},
                                        {"json", no_argument, NULL, 'j'},
                                        {"escaped", no_argument, NULL, 'e'},
                                        {"help", no_argument, NULL, 'h'},
                                        {"version", no_argument, NULL, 'V'},
                                        {"sort", required_argument, NULL, 'o'},
                                        {"limit", required_argument, NULL, 'l'},
                                        {"tag", required_argument, NULL, 'g'},
                                        {"ttl", required_argument, NULL, 't'},
                                        {"stale", required_argument, NULL, 's'},
                                        {"stale-if-error", required_argument, NULL, 'S'},
                                        {"wait", required_argument, NULL, 'w'},
                                        {"timeout", required_argument, NULL, 'T'},
                                        {"refresh", no_argument, NULL, 'r'},
                                        {0}};

typedef struct parser {
    arguments a;
    bool seen[128]; /* by an option's letter */
    xfetch_error
        fault; /* the first, which waits until the action and so the exit status is known */
} parser;

#define REFUSE(p, ...) ((p)->fault.message[0] ? 0 : xf_fail(&(p)->fault, 0, __VA_ARGS__))

static const char *name_of(int letter) {
    const struct option *option = OPTIONS;
    while (option->name && option->val != letter)
        option++;
    return option->name;
}

/* The parser of URLs has no unit above hours, so this reads "7d" as 24 times "7h". */
static bool read_days(xf_text text, uint64_t *ms) {
    char hours[32];
    if (text.size == 0 || text.size > sizeof hours ||
        !xf_is_any_case(xf_text_skip(text, text.size - 1), "d"))
        return false;
    memcpy(hours, text.data, text.size);
    hours[text.size - 1] = 'h';
    if (!xf_read_seconds((xf_text){hours, text.size}, ms) || *ms > XFETCH_FOREVER / 24)
        return false;
    *ms *= 24;
    return true;
}

static void read_time(parser *p, int letter, uint64_t *ms) {
    xf_text text = xf_text_of(optarg);
    if (xf_is_any_case(text, "forever"))
        *ms = XFETCH_FOREVER;
    else if (!xf_read_seconds(text, ms) && !read_days(text, ms))
        REFUSE(p, "--%s takes a time such as 90, 250ms, 1.5s, 10m, 2h, 7d or forever",
               name_of(letter));
}

static void read_order(parser *p) {
    static const char *const names[] = {
        [BY_KEY] = "key", [BY_SIZE] = "size", [BY_TIME] = "time", [BY_AGE] = "age"};
    for (p->a.order = BY_AGE; p->a.order != UNSORTED; p->a.order--)
        if (strcmp(optarg, names[p->a.order]) == 0)
            return;
    REFUSE(p, "--sort takes key, size, time or age");
}

static bool is_cache_url(const char *word) {
    static const char *const schemes[] = {"memory", "shm", "memcache", "redis", "valkey", "unix"};
    if (strncmp(word + strcspn(word, ":"), "://", strlen("://")) != 0)
        return false;
    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++)
        if (strncasecmp(word, schemes[i], strlen(schemes[i])) == 0)
            return true;
    return false;
}

static void read_operand(parser *p, const char *word) {
    arguments *a = &p->a;
    if (a->action) {
        a->keys.items[a->keys.count++] = xf_text_of(word);
        return;
    }
    for (size_t i = 0; i < sizeof ACTIONS / sizeof *ACTIONS; i++)
        if (strcmp(word, ACTIONS[i].name) == 0)
            a->action = &ACTIONS[i];
    if (!a->action && strstr(word, "://"))
        a->url = word;
    else if (!a->action)
        REFUSE(
            p,
            "the action must be show, list, invalidate, expire, clear, check, origins, set or get");
}

static void read_option(parser *p, int letter, const char *word) {
    arguments *a = &p->a;
    switch (letter) {
    case 1: /* Taken for a key, a URL would leave the action to act on another cache. */
        if (a->action && is_cache_url(optarg))
            REFUSE(p, "give a URL with --url, and put -- before a key that looks like one");
        read_operand(p, optarg);
        break;
    case 'u':
        a->url = optarg;
        break;
    case 'h':
        exit(fputs(HELP, stdout) < 0 || fflush(stdout) ? EXIT_FAILED : 0);
    case 'V':
        exit(printf("xfetch %s\n", xfetch_version()) < 0 || fflush(stdout) ? EXIT_FAILED : 0);
    case 'o':
        read_order(p);
        break;
    case 'l':
        if (!xf_text_number(xf_text_of(optarg), UINT64_MAX, &a->limit) || a->limit == 0)
            REFUSE(p, "--limit takes a whole number from 1");
        break;
    case 'g':
        a->tags.items[a->tags.count++] = xf_text_of(optarg);
        break;
    case 't':
        read_time(p, letter, &a->policy.ttl_ms);
        a->policy.max_age_ms = a->policy.ttl_ms;
        break;
    case 's':
        a->policy.strategy = XFETCH_STALE;
        read_time(p, letter, &a->policy.stale_ms);
        break;
    case 'S':
        read_time(p, letter, &a->policy.stale_if_error_ms);
        break;
    case 'w':
        read_time(p, letter, &a->policy.wait_ms);
        break;
    case 'T':
        read_time(p, letter, &a->timeout_ms);
        break;
    case ':':
        REFUSE(p, "--%s needs a value", name_of(optopt));
        break;
    case '?':
        REFUSE(p, "the option %.*s is unknown or misused",
               (int)strspn(word, "-abcdefghijklmnopqrstuvwxyz"), word);
        break;
    default: /* a switch, which `seen` records */
        break;
    }
    p->seen[letter] = true;
}

/* The words of the command line are writable, and decoding only shortens them. */
static void unescape(parser *p, texts *list) {
    for (xf_text *text = list->items; text < list->items + list->count; text++) {
        char *to = (char *)text->data;
        for (const char *from = text->data; *from; to++) {
            if (*from != '\\') {
                *to = *from++;
            } else if (from[1] == 'x' && isxdigit((unsigned char)from[2]) &&
                       isxdigit((unsigned char)from[3])) {
                *to = (char)strtol((char[]){from[2], from[3], 0}, NULL, 16);
                from += 4;
            } else {
                REFUSE(p, "with --escaped, each \\ must start \\xHH");
                return;
            }
        }
        text->size = (size_t)(to - text->data);
    }
}

static void check(parser *p) {
    const arguments *a = &p->a;
    if (!a->action) {
        REFUSE(p, "name an action, such as show, list or check");
        return;
    }
    for (const struct option *option = OPTIONS; option->name; option++)
        if (p->seen[option->val] && !strchr(COMMON_OPTIONS, option->val) &&
            !strchr(a->action->options, option->val))
            REFUSE(p, "%s takes no --%s", a->action->name, option->name);
    bool gets = a->action->run == run_get;
    if (a->keys.count + (gets ? 0 : a->tags.count) < a->action->fewest ||
        a->keys.count > a->action->most || (gets && !a->command[0]))
        REFUSE(p, "%s takes %s", a->action->name, a->action->synopsis);
    if (gets && a->json)
        REFUSE(p, "get takes no --json, and prints the output as it is");
    if (!a->url || !a->url[0])
        REFUSE(p, "name the cache with --url or XFETCH_URL");
}

arguments read_arguments(int argc, char **argv) {
    parser p = {.a = {.url = getenv("XFETCH_URL"),
                      .keys.items = resize(NULL, (size_t)argc + 1, sizeof(xf_text)),
                      .tags.items = resize(NULL, (size_t)argc + 1, sizeof(xf_text)),
                      .limit = UINT64_MAX,
                      .policy = XFETCH_POLICY_INIT}};
    arguments *a = &p.a;
    /* A command may take any time, and should never be run again before its TTL is over. */
    a->policy.strategy = XFETCH_LOCK;
    a->policy.wait_ms = XFETCH_FOREVER;
    a->policy.recompute_ms = XFETCH_FOREVER;

    /* The leading - keeps the words in order, and the : keeps getopt from repeating them. */
    for (int at = optind, letter; (letter = getopt_long(argc, argv, "-:u:jeh", OPTIONS, NULL)) >= 0;
         at = optind)
        read_option(&p, letter, argv[at]);
    /* What follows -- is keys. For a get that has its key, it is the command. */
    while (optind < argc && !(a->action && a->action->run == run_get && a->keys.count > 0))
        read_operand(&p, argv[optind++]);
    a->command = argv + optind;
    if (a->command[0] && strcmp(a->command[0], "--") == 0)
        a->command++;
    a->json = p.seen['j'];
    a->refresh = p.seen['r'];
    if (a->timeout_ms == 0) /* as for timeout(1) */
        a->timeout_ms = XFETCH_FOREVER;
    if (p.seen['e']) {
        unescape(&p, &a->keys);
        unescape(&p, &a->tags);
    }
    check(&p);
    if (p.fault.message[0]) {
        free_arguments(a);
        exit(complain(a->action && a->action->run == run_get ? EXIT_GET_FAILED : EXIT_USAGE,
                      "%s; try --help", p.fault.message));
    }
    return *a;
}

void free_arguments(arguments *a) {
    free(a->keys.items);
    free(a->tags.items);
}
