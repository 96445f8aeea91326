/* A library that uses UCX in its constructor, which runs before those of earlier preloads. */
#include "fakes.h"

__attribute__((constructor)) static void start(void)
{
    static char host[8];

    fake_detect(host, sizeof host);
}
