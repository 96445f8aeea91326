/* A library that calls libc, and a function of its own, through its import table. */
#include <unistd.h>

int own_function(void)
{
    return 1;
}

int call_getppid(void)
{
    return getppid() * own_function();
}

void write_byte(char *address)
{
    *address = 1;
}
