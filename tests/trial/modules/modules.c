/* Extension modules that misbehave as real ones have. BEHAVIOUR selects one, and NAME names it. */
#include <Python.h>
#include <sys/random.h>
#include <unistd.h>

extern int *current_resource, *shared_handle;
int *create(void);
void destroy(int *object);
void use(int *object);

static void use_handle(void) { use(shared_handle); }

static void destroy_handle(void) { destroy(shared_handle); }

static void destroy_handle_in_most_runs(void) {
    unsigned char chance;
    if (getrandom(&chance, 1, 0) == 1 && chance < 192)
        destroy_handle();
}

static void wait_forever(void) { pause(); }

/* Exit handlers run in the reverse order of import, so graphs must be imported first. */
void tensors(void) {
    shared_handle = shared_handle ? shared_handle : create();
    atexit(use_handle);
}

void graphs(void) {
    shared_handle = shared_handle ? shared_handle : create();
    atexit(destroy_handle_in_most_runs);
}

/* An engine that is made before the runtime starts, and so is destroyed after it shuts down. */
void engine(void) {
    atexit(use_handle);
    shared_handle = create();
    atexit(destroy_handle);
}

/* Installs its own memory resource and frees it. The next allocation, by frames, uses it. */
void recommender(void) {
    current_resource = create();
    destroy(current_resource);
}

void frames(void) { use(current_resource); }

void stuck_at_exit(void) { atexit(wait_forever); }

void harmless(void) {}

#define TEXT(name) #name
#define DEFINE_MODULE(name, behaviour)                                                             \
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, TEXT(name), NULL, -1};                 \
    PyMODINIT_FUNC PyInit_##name(void) {                                                           \
        behaviour();                                                                               \
        return PyModule_Create(&definition);                                                       \
    }
#define EXPAND(name, behaviour) DEFINE_MODULE(name, behaviour)
EXPAND(NAME, BEHAVIOUR)
