/* The free memory that the card reports.
 *
 * With EMULATED_CUDA_SHARED=NAME, it counts the allocations of every process that has the same
 * NAME. As on a GPU, one stays in use while any process maps it, even after its owner has died.
 */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { MOST_VIEWS = 4096 };

/* A range of one process's storage, which that process or another has mapped. */
struct view {
    size_t inode, start, end;
};

const char *storage_name(void)
{
    static char name[128];
    snprintf(name, sizeof name, "emulated-gpu[%.64s]", getenv("EMULATED_CUDA_SHARED") ?: "");
    return name;
}

static size_t add_views(const char *maps, struct view *views, size_t count)
{
    const char *name = storage_name();
    FILE *file = fopen(maps, "re");
    char line[512];
    while (file && count < MOST_VIEWS && fgets(line, sizeof line, file)) {
        size_t low, high, offset, inode;
        if (strstr(line, name) &&
            sscanf(line, "%zx-%zx %*s %zx %*s %zu", &low, &high, &offset, &inode) == 4)
            views[count++] = (struct view){inode, offset, offset + high - low};
    }
    if (file)
        fclose(file);
    return count;
}

static int compare_views(const void *left, const void *right)
{
    const struct view *a = left, *b = right;
    if (a->inode != b->inode)
        return a->inode < b->inode ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

static size_t used_by_all(void)
{
    static struct view views[MOST_VIEWS];
    size_t count = 0, used = 0, counted_to = 0;
    glob_t found;
    if (!glob("/proc/[0-9]*/maps", GLOB_NOSORT, NULL, &found))
        for (size_t i = 0; i < found.gl_pathc; i++)
            count = add_views(found.gl_pathv[i], views, count);
    globfree(&found);
    qsort(views, count, sizeof *views, compare_views);
    for (size_t i = 0; i < count; i++) {
        if (!i || views[i].inode != views[i - 1].inode || views[i].start > counted_to)
            counted_to = views[i].start;
        if (views[i].end > counted_to) {
            used += views[i].end - counted_to;
            counted_to = views[i].end;
        }
    }
    return used;
}

size_t card_free_memory(void)
{
    if (!getenv("EMULATED_CUDA_SHARED"))
        return storage_available();
    size_t used = used_by_all();
    return used < CARD_MEMORY ? CARD_MEMORY - used : 0;
}
