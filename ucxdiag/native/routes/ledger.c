/* Keeps the ledger in a file that is mapped into memory, so that it is right however the process
 * ends, and can be read while it runs. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "routes.h"

/* Once the file is nearly full, new rows lose their offers, and then their lines. */
enum { MAX_ROWS = 1 << 15, ROWS_WITH_OFFERS = MAX_ROWS / 2, ROWS_WITH_LINES = MAX_ROWS / 8 * 7 };
enum { INDEX_SIZE = 2 * MAX_ROWS, LANE_NAME_SIZE = 64, GROWTH = 16 << 10 };

struct ledger {
    uint64_t row_count;
    char lanes[MAX_LANES][LANE_NAME_SIZE];
    struct row rows[MAX_ROWS];
};

static struct ledger *ledger;
static char path[PATH_MAX];
static size_t file_size;
static bool has_failed;
/* This is a hash table of row numbers, counted from 1. It is read with no lock. */
static uint16_t row_numbers[INDEX_SIZE];
static char lane_names[MAX_LANES][LANE_NAME_SIZE];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    ledger = NULL;
    file_size = 0;
    memset(row_numbers, 0, sizeof row_numbers);
}

/* The zeros are really written. A store to a hole in a file kills the process if the disk is full. */
static bool grow_file(size_t size)
{
    static const char zeros[GROWTH];
    static bool has_fork_handler;

    if (size <= file_size || has_failed) {
        return !has_failed;
    }
    if (!file_size) {
        name_process_file(path, sizeof path, ".ledger");
    }
    int file = open(path, O_RDWR | O_CLOEXEC | (file_size ? 0 : O_CREAT), 0600);
    has_failed = file < 0 || pwrite(file, zeros, GROWTH, file_size) != GROWTH;
    if (!has_failed && !file_size) {
        /* A raw system call keeps this mapping from UCX's and MPI's hooks on mmap. */
        void *mapped = (void *)syscall(SYS_mmap, 0L, sizeof *ledger, PROT_READ | PROT_WRITE,
                                       MAP_SHARED, file, 0L);
        has_failed = mapped == MAP_FAILED;
        ledger = has_failed ? NULL : mapped;
    }
    /* A network file system reports a full disk only at the close. */
    has_failed |= file >= 0 && close(file);
    if (has_failed) {
        note_lost_record();
        return false;
    }
    if (!file_size) {
        memcpy(ledger->lanes, lane_names, sizeof lane_names);
        has_fork_handler = has_fork_handler || !pthread_atfork(NULL, NULL, forget_in_child);
    }
    file_size += GROWTH;
    return true;
}

uint64_t name_lane(const char *name)
{
    unsigned index = 0;

    pthread_mutex_lock(&lock);
    while (index < MAX_LANES - 1 && *lane_names[index] &&
           strncmp(lane_names[index], name, LANE_NAME_SIZE - 1)) {
        index++;
    }
    snprintf(lane_names[index], LANE_NAME_SIZE, "%s", index < MAX_LANES - 1 ? name : "other/other");
    if (file_size) {
        memcpy(ledger->lanes[index], lane_names[index], LANE_NAME_SIZE);
    }
    pthread_mutex_unlock(&lock);
    return 1UL << index;
}

static inline bool are_equal(const struct description *one, const struct description *other)
{
    return one->line == other->line && one->offer == other->offer && one->lanes == other->lanes &&
           one->facts == other->facts && one->memory_type == other->memory_type &&
           one->origin == other->origin;
}

/* Returns the entry of the index that has the description's row, or the free one where it belongs. */
static inline uint16_t *find_entry(const struct description *description)
{
    uint64_t position =
        hash_pair(description->line ^ description->offer, description->lanes + description->facts);

    for (;; position++) {
        uint16_t *entry = &row_numbers[position % INDEX_SIZE], number = LOAD(*entry);
        if (!number || are_equal(&ledger->rows[number - 1].description, description)) {
            return entry;
        }
    }
}

static __attribute__((noinline)) unsigned add_row(struct description description)
{
    pthread_mutex_lock(&lock);
    uint64_t count = file_size ? ledger->row_count : 0;
    if (!*find_entry(&description) && count >= ROWS_WITH_OFFERS) {
        description.offer = 0;
    }
    if (!*find_entry(&description) && count >= ROWS_WITH_LINES) {
        description.line = 0;
    }
    uint16_t *entry = find_entry(&description);
    if (!*entry && count == MAX_ROWS) {
        note_lost_record();
    } else if (!*entry && grow_file(offsetof(struct ledger, rows) + (count + 1) * sizeof(struct row))) {
        ledger->rows[count].description = description;
        STORE(ledger->row_count, count + 1);
        STORE(*entry, count + 1);
    }
    unsigned number = *entry;
    pthread_mutex_unlock(&lock);
    return number;
}

struct row *count_in_row(const struct description *description, size_t size, uint64_t token)
{
    unsigned number = LOAD(*find_entry(description));

    /* Another thread may just have taken a free entry for its own row. */
    if (!number || !are_equal(&ledger->rows[number - 1].description, description)) {
        number = add_row(*description);
    }
    if (!number) {
        return NULL;
    }
    struct row *row = &ledger->rows[number - 1];
    __atomic_fetch_add(&row->messages, 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&row->bytes, size, __ATOMIC_RELAXED);
    if (token) {
        __atomic_fetch_add(&row->tokens, token, __ATOMIC_RELAXED);
    }
    return row;
}

void remove_from_row(struct row *row, size_t size, uint64_t token)
{
    if (row) {
        __atomic_fetch_sub(&row->messages, 1, __ATOMIC_RELAXED);
        __atomic_fetch_sub(&row->bytes, size, __ATOMIC_RELAXED);
        __atomic_fetch_sub(&row->tokens, token, __ATOMIC_RELAXED);
    }
}
