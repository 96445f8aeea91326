/* Starts and stops the race check, and has its lock and its way to the driver. */
#include <pthread.h>

#include "races.h"

struct driver_functions driver_functions;
bool has_seen_gpu_call;
unsigned capture_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void lock_races(void)
{
    pthread_mutex_lock(&lock);
    if (!driver_functions.cuCtxGetCurrent && get_driver()) {
#define FIND_DRIVER_FUNCTION(name) driver_functions.name = FIND_EXPORT(get_driver(), name);
        FOR_EACH_DRIVER_FUNCTION(FIND_DRIVER_FUNCTION)
    }
}

void unlock_races(void)
{
    pthread_mutex_unlock(&lock);
}

/* The child has none of the parent's other threads, and cannot use the parent's contexts. */
static void reset_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    forget_tools(true);
    forget_all_work();
}

void prepare_race_checks(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

void stop_race_checks(void)
{
    if (__atomic_exchange_n(&options.check_races, false, __ATOMIC_RELAXED)) {
        report_unchecked_call(GAP_CALLS_UNSEEN, "");
    }
}

bool is_pinned(uintptr_t address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *answer = &type;

    return !DRIVER(cuPointerGetAttributes, 1, &attribute, &answer, address) &&
           type == CU_MEMORYTYPE_HOST;
}
