/* Keeps the ledger in a file that is mapped into memory, so that it is right however the process
 * ends, and can be read while it runs.
 *
 * On a network file system, a store to a mapped file may stall or kill the process, and another host
 * may not see it. So a process on ucxdiag's own host uses a folder on that host's disk, and any other
 * keeps its ledger in ordinary memory, from which a thread copies it to the file. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "routes.h"

/* Once the file is nearly full, new rows lose their offers, and then their lines. */
enum { MAX_ROWS = 1 << 15, ROWS_WITH_OFFERS = MAX_ROWS / 2, ROWS_WITH_LINES = MAX_ROWS / 8 * 7 };
enum { INDEX_SIZE = 2 * MAX_ROWS, LANE_NAME_SIZE = 64, GROWTH = 16 << 10, SECONDS_PER_COPY = 1 };

struct ledger {
    uint64_t row_count;
    char lanes[MAX_LANES][LANE_NAME_SIZE];
    struct row rows[MAX_ROWS];
};

static struct ledger *ledger;
static char path[PATH_MAX];
static size_t file_size;
static bool has_failed, is_copied;
/* This is a hash table of row numbers, counted from 1. It is read with no lock. */
static uint16_t row_numbers[INDEX_SIZE];
static char lane_names[MAX_LANES][LANE_NAME_SIZE];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t measure_rows(uint64_t count)
{
    return offsetof(struct ledger, rows) + count * sizeof(struct row);
}

void forget_ledger_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (ledger) {
        memset(row_numbers, 0, sizeof row_numbers);
    }
    ledger = NULL;
    file_size = 0;
    is_copied = false;
}

static bool write_to_file(const void *data, size_t size, size_t offset)
{
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    bool is_written = file >= 0 && pwrite(file, data, size, offset) == (ssize_t)size;

    /* A network file system reports a full disk only at the close. */
    if ((file >= 0 && close(file)) || !is_written) {
        note_lost_record();
        return false;
    }
    return true;
}

void save_ledger(void)
{
    if (LOAD(is_copied)) {
        write_to_file(ledger, measure_rows(LOAD(ledger->row_count)), 0);
    }
}

static void *save_whenever_changed(void *unused)
{
    for (uint64_t saved_hash = 0;; sleep(SECONDS_PER_COPY)) {
        uint64_t hash = 0;
        for (uint64_t i = 0; i < LOAD(ledger->row_count); i++) {
            hash = hash_pair(hash, ledger->rows[i].messages);
        }
        if (hash != saved_hash) {
            save_ledger();
            saved_hash = hash;
        }
    }
    return unused;
}

static bool is_on_local_disk(int file)
{
    enum { XFS = 0x58465342 };
    struct statfs status;

    return !fstatfs(file, &status) &&
           (status.f_type == EXT4_SUPER_MAGIC || status.f_type == XFS ||
            status.f_type == TMPFS_MAGIC || status.f_type == OVERLAYFS_SUPER_MAGIC);
}

/* Raw system calls keep these mappings from UCX's and MPI's hooks on mmap. */
static bool create_ledger(void)
{
    void *mapped = MAP_FAILED;
    int file = open(path, O_RDWR | O_CLOEXEC);

    if (file >= 0 && is_on_local_disk(file)) {
        mapped = (void *)syscall(SYS_mmap, 0L, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED,
                                 file, 0L);
    }
    close(file);
    bool needs_copying = mapped == MAP_FAILED;
    if (needs_copying) {
        mapped = (void *)syscall(SYS_mmap, 0L, sizeof *ledger, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L);
    }
    if (mapped == MAP_FAILED) {
        note_lost_record();
        return false;
    }
    ledger = mapped;
    memcpy(ledger->lanes, lane_names, sizeof lane_names);
    STORE(is_copied, needs_copying);
    if (needs_copying) {
        start_own_thread(save_whenever_changed);
    }
    return true;
}

static void choose_path(void)
{
    /* This is a link, which leads nowhere on another host. */
    snprintf(path, sizeof path, "%s/local", options.folder);
    name_process_file(path, sizeof path, access(path, W_OK) ? "" : "local/", ".ledger");
}

/* The zeros are really written. A store to a hole in a file kills the process if the disk is full. */
static bool make_room(size_t size)
{
    static const char zeros[GROWTH];

    if (size > file_size && !has_failed && !is_copied) {
        if (!ledger) {
            choose_path();
        }
        has_failed = !write_to_file(zeros, GROWTH, file_size) || (!ledger && !create_ledger());
        file_size += has_failed ? 0 : GROWTH;
    }
    return size <= file_size || is_copied;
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
    if (ledger) {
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
    int saved_errno = errno;

    pthread_mutex_lock(&lock);
    uint64_t count = ledger ? ledger->row_count : 0;
    if (!*find_entry(&description) && count >= ROWS_WITH_OFFERS) {
        description.offer = 0;
    }
    if (!*find_entry(&description) && count >= ROWS_WITH_LINES) {
        description.line = 0;
    }
    uint16_t *entry = find_entry(&description);
    if (!*entry && count == MAX_ROWS) {
        note_lost_record();
    } else if (!*entry && make_room(measure_rows(count + 1))) {
        ledger->rows[count].description = description;
        STORE(ledger->row_count, count + 1);
        STORE(*entry, count + 1);
    }
    unsigned number = *entry;
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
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
