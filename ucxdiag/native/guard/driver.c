/* Asks the CUDA driver about memory, if the process has it. This never loads or starts it. */
#include "guard.h"

static elf_object driver;
static __typeof__(cuPointerGetAttributes) *get_attributes;
static __typeof__(cuCtxGetCurrent) *get_current_context;
static __typeof__(cuCtxGetDevice) *get_device;
static __typeof__(cuDevicePrimaryCtxGetState) *get_primary_state;

static bool is_driver(elf_object object, const void *unused)
{
    (void)unused;
    return has_name_prefix(object, "libcuda.so") && FIND_EXPORT(object, cuPointerGetAttributes) &&
           FIND_EXPORT(object, cuCtxGetCurrent);
}

elf_object search_for_driver(void)
{
    elf_object found;

    if (!get_driver() && (found = find_first_object(is_driver, NULL))) {
        get_attributes = FIND_EXPORT(found, cuPointerGetAttributes);
        get_current_context = FIND_EXPORT(found, cuCtxGetCurrent);
        get_device = FIND_EXPORT(found, cuCtxGetDevice);
        get_primary_state = FIND_EXPORT(found, cuDevicePrimaryCtxGetState);
        STORE(driver, found);
    }
    return get_driver();
}

static void keep_if_driver(elf_object object, void *unused)
{
    if (is_driver(object, unused)) {
        keep_loaded(object);
        search_for_driver();
    }
}

void keep_driver_loaded(void)
{
    if (!get_driver()) {
        for_each_object(keep_if_driver, NULL);
    }
}

elf_object get_driver(void)
{
    return LOAD(driver);
}

ucs_memory_type_t query_memory_type(uintptr_t address)
{
    static CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                               CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0, is_managed = 0;
    void *answers[] = {&type, &is_managed};

    if (!get_driver() || get_attributes(LENGTH(answers), attributes, answers, address)) {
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
    if (get_driver() && get_attributes(LENGTH(answers), attributes, answers, address)) {
        get_attributes(LENGTH(answers) - 1, attributes, answers, address);
    }
    return found;
}

bool has_current_context(void)
{
    CUcontext context = NULL;

    return get_driver() && !get_current_context(&context) && context;
}

bool has_only_own_context(void)
{
    CUdevice device;
    unsigned flags;
    int is_active;

    return has_current_context() && get_device && get_primary_state && !get_device(&device) &&
           !get_primary_state(device, &flags, &is_active) && !is_active;
}
