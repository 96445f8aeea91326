/* The two kinds of table that libwatch keeps. watch.h describes each function. */
#include <search.h>
#include <stdlib.h>

#include "watch.h"

enum { TALLIES = 8192 };

/* Threads share this with no lock: a torn entry costs one check or one record too many. */
unsigned count_occurrence(uint64_t key)
{
    static struct tally {
        uint64_t key;
        unsigned count;
    } tallies[TALLIES];
    struct tally *tally = &tallies[key % TALLIES];

    if (tally->key != key) {
        tally->key = key;
        tally->count = 0;
    }
    return tally->count < UINT32_MAX ? tally->count++ : tally->count;
}

bool is_often_then_rarely(uint64_t key)
{
    enum { OFTEN = 64 };
    unsigned count = count_occurrence(key);

    return count < OFTEN || !(count & (count - 1));
}

static int compare_keys(const void *one, const void *other)
{
    uintptr_t first = *(const uintptr_t *)one, second = *(const uintptr_t *)other;

    return (first > second) - (first < second);
}

void *find_by_key(void **tree, uintptr_t key)
{
    void **node = tfind(&key, tree, compare_keys);

    return node ? *node : NULL;
}

void *add_by_key(void **tree, uintptr_t key, size_t size)
{
    uintptr_t *entry = calloc(1, size);

    if (entry) {
        *entry = key;
        if (!tsearch(entry, tree, compare_keys)) {
            free(entry);
            return NULL;
        }
    }
    return entry;
}

void *remove_by_key(void **tree, uintptr_t key)
{
    void *entry = find_by_key(tree, key);

    tdelete(&key, tree, compare_keys);
    return entry;
}
