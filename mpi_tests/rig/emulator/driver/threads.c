/* The driver's own threads, and the one among them that runs work which nothing waits for. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "work.h"

#define TICK_US 1000

static sem_t wanted;
static bool started, awake;

double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* The thread takes none of the program's signals. */
void thread_start(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, function, argument))
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_detach(thread);
}

static void *run_background(void *unused)
{
    for (bool left = false;;) {
        if (!left)
            sem_wait(&wanted);
        usleep(TICK_US);
        driver_lock();
        awake = left = queue_run_overdue();
        driver_unlock();
    }
    return NULL;
}

void background_wake(void)
{
    if (!started) {
        started = true;
        sem_init(&wanted, 0, 0);
        thread_start(run_background, NULL);
    }
    if (!awake)
        sem_post(&wanted);
    awake = true;
}
