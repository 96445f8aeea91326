/* Questions to the CUDA driver, if the process has one. It is never loaded or started here. */
#include "guard.h"

enum { CONTEXT = 1, MEMORY_TYPE = 2, BUFFER_ID = 7, IS_MANAGED = 8, RANGE_START = 11,
       RANGE_SIZE = 12, MEMPOOL = 17 };
enum { DEVICE_MEMORY = 2 };

static object driver;
static int (*get_attributes)(unsigned, const int *, void **, word);
static int (*get_context)(void **);

static void note_driver(object loaded, void *unused)
{
    (void)unused;
    if (is_named(loaded, "libcuda.so") && !LOAD(driver)) {
        keep_loaded(loaded);
        get_attributes = symbol_in(loaded, "cuPointerGetAttributes");
        get_context = symbol_in(loaded, "cuCtxGetCurrent");
        STORE(driver, get_attributes && get_context ? loaded : NULL);
    }
}

object loaded_driver(void)
{
    static unsigned long searched;
    unsigned long loads;

    if (!LOAD(driver) && (loads = objects_ever_loaded()) != LOAD(searched)) {
        each_object(note_driver, NULL);
        STORE(searched, loads);
    }
    return LOAD(driver);
}

enum memory_type driver_type(word address)
{
    static const int attributes[] = {MEMORY_TYPE, IS_MANAGED};
    unsigned type = 0, managed = 0;
    void *answers[] = {&type, &managed};

    if (!loaded_driver() || get_attributes(LENGTH(answers), attributes, answers, address)) {
        return HOST;
    }
    return managed ? CUDA_MANAGED : type == DEVICE_MEMORY ? CUDA : HOST;
}

struct allocation driver_allocation(word address)
{
    static const int attributes[] = {RANGE_START, RANGE_SIZE, BUFFER_ID, CONTEXT, MEMPOOL};
    struct allocation found = {0};
    void *answers[] = {&found.base, &found.size, &found.id, &found.context, &found.pool};

    /* Drivers before CUDA 11.2 have no pools, and refuse the last question. */
    if (loaded_driver() && get_attributes(LENGTH(answers), attributes, answers, address)) {
        get_attributes(LENGTH(answers) - 1, attributes, answers, address);
    }
    return found;
}

bool driver_has_current_context(void)
{
    void *context = NULL;

    return loaded_driver() && !get_context(&context) && context;
}
