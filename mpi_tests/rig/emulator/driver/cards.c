/* Which cards this process sees, and whether it can have a context on one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "driver.h"

static int visible[MOST_CARDS], visible_count;
static int claims[MOST_CARDS], claim_users[MOST_CARDS];

/* An entry of CUDA_VISIBLE_DEVICES is a number, or the start of a UUID. */
static int card_named(const char *entry, size_t length)
{
    return length == 1 ? find_allowed_card(entry[0] - '0') : find_card_by_uuid(entry, length);
}

int cards_find(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7";
    /* The list ends at its first invalid entry. */
    for (visible_count = 0; visible_count < MOST_CARDS; list++) {
        size_t length = strcspn(list, ",");
        int card = card_named(list, length);
        if (card < 0)
            break;
        visible[visible_count++] = card;
        list += length;
        if (!*list)
            break;
    }
    return visible_count;
}

int cards_visible(void)
{
    return visible_count;
}

int card_of(int device)
{
    return visible[device];
}

bool cards_are_exclusive(void)
{
    return getenv("EMULATED_CUDA_EXCLUSIVE");
}

bool mps_is_on(void)
{
    char control[4096];
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    return folder && snprintf(control, sizeof control, "%s/control", folder) &&
           !access(control, F_OK);
}

/* The claim is an abstract socket, so it is the host's own and ends with the process. */
CUresult card_claim(int device)
{
    if (is_card_listed("EMULATED_CUDA_BROKEN", card_of(device)))
        return CUDA_ERROR_ECC_UNCORRECTABLE;
    if (!cards_are_exclusive() || mps_is_on() || claim_users[device]++)
        return CUDA_SUCCESS;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "emulated-card-%d-%s",
             card_of(device), getenv("EMULATED_CUDA_EXCLUSIVE"));
    claims[device] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (!bind(claims[device], (struct sockaddr *)&address, sizeof address))
        return CUDA_SUCCESS;
    card_release(device);
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
}

void card_release(int device)
{
    if (claim_users[device] && !--claim_users[device])
        close(claims[device]);
}
