/* Sends while another thread holds one of the loader's locks and waits for the sending thread. The
 * arguments are a build of fakes/plugin.c, and a stand-in for UCX's CUDA module. */
#include <link.h>
#include <semaphore.h>

#include "every_call.h"

static sem_t is_holding, has_sent;

void register_plugin(void)
{
    sem_post(&is_holding);
    sem_wait(&has_sent);
}

static void *hold_lock_of_dlopen(void *unused)
{
    open_library(arguments[0], 0);
    return unused;
}

static int wait_at_object(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)info, (void)size, (void)unused;
    register_plugin();
    return 1;
}

static void *hold_lock_of_the_list(void *unused)
{
    dl_iterate_phdr(wait_at_object, NULL);
    return unused;
}

static void ignore_name(const char *name)
{
    (void)name;
}

/* Every call is the first from its place, and the GPU buffers are the first that are missed. */
static void send_while(void *(*hold_lock)(void *))
{
    pthread_t holder;

    alarm(20);
    CHECK(!pthread_create(&holder, NULL, hold_lock, NULL));
    sem_wait(&is_holding);
    make_every_call(map_host_memory(32 * PAGE, PROT_READ | PROT_WRITE), ignore_name);
    ucp_tag_send_nbx(0, (uintptr_t)fake_allocate(64), 8, 0, 0, 0, 0);
    printf("%d\n", fake_detect(fake_allocate(64), 8));
    sem_post(&has_sent);
    pthread_join(holder, NULL);
}

static void start_ucx(void)
{
    void *context;

    CHECK(!sem_init(&is_holding, 0, 0) && !sem_init(&has_sent, 0, 0));
    open_library(arguments[1], 0);
    CHECK(ucp_init_version(1, 2, NULL, NULL, &context) == OK);
}

SCENE(send_during_a_constructor)
{
    start_ucx();
    send_while(hold_lock_of_dlopen);
}

SCENE(send_during_a_walk_of_the_list)
{
    start_ucx();
    send_while(hold_lock_of_the_list);
}
