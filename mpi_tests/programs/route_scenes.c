/* `route_scenes SCENE FROM TO SIZE COUNT`: each even rank sends COUNT messages of SIZE bytes to the
 * next rank, from one kind of memory to another. Tests find a line by the word in its comment. */
#include <glob.h>
#include <mpi.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "route_memory.h"

#define WORLD MPI_COMM_WORLD

static int rank, size, count;
static char *buffer;

static void move(char *start, int length, int tag)
{
    if (rank % 2) {
        MPI_Recv(start, length, MPI_BYTE, rank - 1, tag, WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Send(start, length, MPI_BYTE, rank + 1, tag, WORLD); /* stream */
    }
}

static void stream(void)
{
    for (int i = 0; i < count; i++) {
        move(buffer, size, 0);
    }
}

/* Every send is under way before the first is received. */
static void flood(void)
{
    MPI_Request *sends = calloc(count, sizeof *sends);

    for (int i = 0; rank % 2 == 0 && i < count; i++) {
        MPI_Isend(buffer, size, MPI_BYTE, rank + 1, 0, WORLD, &sends[i]); /* flood */
    }
    MPI_Barrier(WORLD);
    if (rank % 2) {
        stream();
    } else {
        MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
    }
}

/* The first half of the buffer is received into every other sixteenth of it. */
static void scatter(void)
{
    MPI_Datatype gaps;

    MPI_Type_vector(8, size / 16, size / 8, MPI_BYTE, &gaps);
    MPI_Type_commit(&gaps);
    for (int i = 0; i < count; i++) {
        if (rank % 2) {
            MPI_Recv(buffer, 1, gaps, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
        } else {
            move(buffer, size / 2, 0);
        }
    }
}

static void accumulate(void)
{
    MPI_Win window;
    int length = size / sizeof(int);

    MPI_Win_create(buffer, size, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    for (int i = 0; rank % 2 == 0 && i < count; i++) {
        MPI_Accumulate(buffer, length, MPI_INT, rank + 1, 0, length, MPI_INT, MPI_SUM, window); /* sum */
    }
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

/* It sends again each time that the test has made the next file. */
static void serve(void)
{
    const char *files[] = {"again", "stop"};
    for (int i = 0; i < 2; i++) {
        stream();
        while (access(files[i], F_OK)) {
            usleep(20000);
        }
    }
}

static void print_footprint(void)
{
    char pattern[4096];
    long pages, ledger_bytes = 0;
    glob_t found;
    struct stat status;
    FILE *memory = fopen("/proc/self/statm", "r");

    MUST(fscanf(memory, "%*d %ld", &pages) == 1 && !fclose(memory));
    snprintf(pattern, sizeof pattern, "%s/local/*.ledger", getenv("UCXDIAG_WATCH_DIR"));
    MUST(!glob(pattern, 0, NULL, &found));
    for (size_t i = 0; i < found.gl_pathc; i++) {
        MUST(!stat(found.gl_pathv[i], &status));
        ledger_bytes += status.st_size;
    }
    printf("footprint %d %ld %ld\n", rank, pages * getpagesize(), ledger_bytes);
    fflush(stdout);
}

/* Sizes, tags and addresses keep changing. The first fifth of the messages are a warm-up. */
static void vary(void)
{
    for (long i = 0; i < count; i++) {
        move(buffer + i * 61 % (size / 2), 1 + i * 7919 % (size / 2), i);
        if (i % 64 == 0) {
            MPI_Barrier(WORLD);
        }
        if (i == count / 5 || i == count - 1) {
            print_footprint();
        }
    }
}

/* Rank 0 ends without MPI_Finalize, once its messages have arrived. */
static void end_early(const char *how)
{
    stream();
    MPI_Barrier(WORLD);
    if (rank) {
        pause();
    } else if (!strcmp(how, "_exit")) {
        _exit(7);
    } else if (!strcmp(how, "segfault")) {
        *(volatile int *)NULL = 0;
    }
    raise(SIGKILL);
}

int main(int argc, char **argv)
{
    const char *scene = argv[1];

    MUST(argc == 6);
    rank = atoi(getenv("OMPI_COMM_WORLD_RANK") ?: getenv("PMI_RANK"));
    size = atoi(argv[4]);
    count = atoi(argv[5]);
    const char *memory = argv[2 + rank % 2];
    open_gpu(rank);
    /* "gpu" is allocated before MPI starts, and all else, such as "late-gpu", after it. */
    buffer = strcmp(memory, "gpu") ? NULL : allocate(memory, size);
    MPI_Init(NULL, NULL);
    buffer = buffer ?: allocate(memory, size);
    if (!strcmp(scene, "stream")) {
        stream();
    } else if (!strcmp(scene, "flood")) {
        flood();
    } else if (!strcmp(scene, "scatter")) {
        scatter();
    } else if (!strcmp(scene, "accumulate")) {
        accumulate();
    } else if (!strcmp(scene, "serve")) {
        serve();
    } else if (!strcmp(scene, "vary")) {
        vary();
    } else if (!strcmp(scene, "allreduce")) {
        char *sum = allocate(argv[3], size);
        for (int i = 0; i < count; i++) {
            MPI_Allreduce(buffer, sum, size / sizeof(int), MPI_INT, MPI_SUM, WORLD);
        }
    } else {
        end_early(scene);
    }
    return MPI_Finalize();
}
