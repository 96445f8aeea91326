/* Decides when the check may do what is costly: record a stack, hold work, or compare memory. */
#include "races.h"

/* A key is due at its first occurrences whatever they cost, and up to OFTEN if there is time. After
 * that its chance is CHANCES in its count, but no less than 1 in RAREST. */
enum { ALWAYS = 2, OFTEN = 64, CHANCES = 8, RAREST = 2000 };
/* The budget grows by one part in TIME_SHARE of the time that passes. Debt is limited too, since a
 * long wait for a kernel costs the program little. */
enum { TIME_SHARE = 20, MAX_BUDGET = 200 * MILLISECOND, MAX_DEBT = 100 * MILLISECOND };
enum { KEYS = 4096 };

static struct occurrences {
    uint64_t key;
    unsigned long count;
    unsigned char free_turns;
} table[KEYS];
/* The thread in holds.c spends too, with no lock. So this is all that was ever spent. */
static long spent;

long get_budget(void)
{
    static long budget = MAX_BUDGET, updated_at, spent_before;
    long now = read_clock_ns(), spent_now = LOAD(spent);

    budget += (updated_at ? (now - updated_at) / TIME_SHARE : 0) - (spent_now - spent_before);
    budget = budget > MAX_BUDGET ? MAX_BUDGET : budget < -MAX_DEBT ? -MAX_DEBT : budget;
    updated_at = now;
    spent_before = spent_now;
    return budget;
}

void spend(long nanoseconds)
{
    __atomic_fetch_add(&spent, nanoseconds, __ATOMIC_RELAXED);
}

static struct occurrences *find_occurrences(uint64_t key)
{
    struct occurrences *entry = &table[key % KEYS];

    if (entry->key != key) {
        /* Two keys that push each other out must not be free every time. */
        *entry = (struct occurrences){.key = key, .free_turns = entry->key ? 0 : ALWAYS};
    }
    return entry;
}

bool is_due(uint64_t key)
{
    struct occurrences *entry = find_occurrences(key);
    unsigned long count = entry->count++, period = count / CHANCES;

    if (entry->free_turns) {
        entry->free_turns--;
        return true;
    }
    /* A fixed period could keep meeting the same one of a program's alternating buffers. */
    return (count < OFTEN || hash_pair(count, key) % (period < RAREST ? period : RAREST) == 0) &&
           get_budget() > 0;
}

void make_due(uint64_t key)
{
    find_occurrences(key)->free_turns = ALWAYS;
}
