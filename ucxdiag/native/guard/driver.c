/* Asks the CUDA driver about memory, if the process has it. This never loads or starts it. */
#include "guard.h"

static elf_object driver;
static __typeof__(cuPointerGetAttributes) *get_attributes;
static __typeof__(cuCtxGetCurrent) *get_current_context;
static __typeof__(cuCtxGetDevice) *get_device;
static __typeof__(cuDevicePrimaryCtxGetState) *get_primary_state;

static void note_if_driver(elf_object object, void *unused)
{
    (void)unused;
    if (has_name_prefix(object, "libcuda.so") && !LOAD(driver)) {
        keep_loaded(object);
        get_attributes = FIND_FUNCTION(object, cuPointerGetAttributes);
        get_current_context = FIND_FUNCTION(object, cuCtxGetCurrent);
        get_device = FIND_FUNCTION(object, cuCtxGetDevice);
        get_primary_state = FIND_FUNCTION(object, cuDevicePrimaryCtxGetState);
        STORE(driver, get_attributes && get_current_context ? object : NULL);
    }
}

elf_object find_driver(void)
{
    static unsigned long loads_at_last_search;
    unsigned long loads;

    if (!LOAD(driver) && (loads = count_object_loads()) != LOAD(loads_at_last_search)) {
        for_each_object(note_if_driver, NULL);
        STORE(loads_at_last_search, loads);
    }
    return LOAD(driver);
}

ucs_memory_type_t query_memory_type(uintptr_t address)
{
    static CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                               CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0, is_managed = 0;
    void *answers[] = {&type, &is_managed};

    if (!find_driver() || get_attributes(LENGTH(answers), attributes, answers, address)) {
        return UCS_MEMORY_TYPE_HOST;
    }
    if (is_managed) {
        return UCS_MEMORY_TYPE_CUDA_MANAGED;
    }
    return type == CU_MEMORYTYPE_DEVICE ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
}

struct allocation query_allocation(uintptr_t address)
{
    static CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
    struct allocation found = {0};
    void *answers[] = {&found.base, &found.size, &found.id, &found.context, &found.pool};

    /* A driver that is too old to have memory pools refuses the last attribute. */
    if (find_driver() && get_attributes(LENGTH(answers), attributes, answers, address)) {
        get_attributes(LENGTH(answers) - 1, attributes, answers, address);
    }
    return found;
}

bool has_current_context(void)
{
    CUcontext context = NULL;

    return find_driver() && !get_current_context(&context) && context;
}

bool has_only_own_context(void)
{
    CUdevice device;
    unsigned flags;
    int is_active;

    return has_current_context() && get_device && get_primary_state && !get_device(&device) &&
           !get_primary_state(device, &flags, &is_active) && !is_active;
}
