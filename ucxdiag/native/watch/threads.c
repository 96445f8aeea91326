/* Starts the threads that libwatch runs beside the program's. */
#include <pthread.h>
#include <signal.h>

#include "watch.h"

bool start_own_thread(void *(*run)(void *unused))
{
    sigset_t all, previous;
    pthread_t thread;

    /* The program's signals must keep going to its own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool is_started = !pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return is_started;
}
