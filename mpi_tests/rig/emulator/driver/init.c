/* Start-up, the driver's one lock, and error texts. */
#include <pthread.h>
#include <time.h>

#include "driver.h"

/* Lets a program label its results as not coming from a GPU. */
__attribute__((visibility("default"))) const int cuda_driver_is_emulated = 1;

#define PAUSE_NS 200000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
static bool initialized, forked;

/* The lock is recursive by this count, so that a pause can let go of it altogether. */
static __thread unsigned holds;

void driver_lock(void)
{
    if (!holds++)
        pthread_mutex_lock(&lock);
}

void driver_unlock(void)
{
    if (!--holds)
        pthread_mutex_unlock(&lock);
}

/* A pause is short because nothing announces a store to a word that a stream waits for. */
void driver_pause(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += PAUSE_NS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_timedwait(&woken, &lock, &until);
}

void driver_wake(void)
{
    pthread_cond_broadcast(&woken);
}

CUresult driver_enter(void)
{
    if (!initialized)
        return CUDA_ERROR_NOT_INITIALIZED;
    driver_lock();
    return CUDA_SUCCESS;
}

void driver_leave(CUresult *entered)
{
    if (*entered == CUDA_SUCCESS)
        driver_unlock();
}

CUresult check_device(int device)
{
    if (!initialized)
        return CUDA_ERROR_NOT_INITIALIZED;
    return device >= 0 && device < cards_visible() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

/* A child forked after cuInit cannot use CUDA. */
static void disable_in_child(void)
{
    initialized = false;
    forked = true;
}

static CUresult init(unsigned flags)
{
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (initialized)
        return CUDA_SUCCESS;
    if (!cards_find())
        return CUDA_ERROR_NO_DEVICE;
    pthread_atfork(NULL, NULL, disable_in_child);
    initialized = true;
    return CUDA_SUCCESS;
}
EXPORT(cuInit, init);

static CUresult get_version(int *version)
{
    *version = DRIVER_CUDA_VERSION;
    return CUDA_SUCCESS;
}
EXPORT(cuDriverGetVersion, get_version);

static const struct {
    CUresult code;
    const char *name, *message;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
#define X(name, code, message) {code, "CUDA_ERROR_" #name, message},
    CUDA_ERRORS(X)
#undef X
};

static CUresult describe(CUresult code, bool by_name, const char **text)
{
    *text = NULL;
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].code == code)
            *text = by_name ? errors[i].name : errors[i].message;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult get_error_name(CUresult code, const char **name)
{
    return describe(code, true, name);
}
EXPORT(cuGetErrorName, get_error_name);

static CUresult get_error_string(CUresult code, const char **message)
{
    return describe(code, false, message);
}
EXPORT(cuGetErrorString, get_error_string);
