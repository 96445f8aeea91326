/* The host's cards, which the driver and NVML both describe. docs/test-rig.md has the variables. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_CARDS 8
#define CARD_NAME "Emulated CUDA device"
/* Each of these three takes the number of a card. */
#define CARD_UUID_FORMAT "GPU-656d756c-6174-6564-2d67-70752d30303%d"
#define CARD_UUID_BYTES_FORMAT "emulated-gpu-00%d"
#define CARD_BUS(card) (0xf0 + (card))
/* This one takes a card's bus. */
#define CARD_BUS_ID_FORMAT "0000:%02X:00.0"
#define CARD_MEMORY (16ULL << 30)
#define CARD_BAR1 (32ULL << 30)
#define CARD_MAJOR 9
#define CARD_MINOR 0
#define DRIVER_RELEASE "580.0.0"
#define DRIVER_CUDA_VERSION 13000

/* Whether a variable, which is a list such as "0,2", names a card. */
static inline bool is_card_listed(const char *variable, int card)
{
    const char *list = getenv(variable);
    return list && strchr(list, '0' + card);
}

/* Whether the host has a card, and this process's device cgroup lets it use that. */
static inline bool is_card_allowed(int card)
{
    return card >= 0 && card < MOST_CARDS && card < atoi(getenv("EMULATED_CUDA_CARDS") ?: "1") &&
           (!getenv("EMULATED_CUDA_CGROUP") || is_card_listed("EMULATED_CUDA_CGROUP", card));
}

/* NVML and CUDA_VISIBLE_DEVICES number only the allowed cards. Returns -1 if there are too few. */
static inline int find_allowed_card(unsigned index)
{
    for (int card = 0; card < MOST_CARDS; card++)
        if (is_card_allowed(card) && !index--)
            return card;
    return -1;
}

/* Returns the first allowed card whose UUID begins with these characters, or -1. */
static inline int find_card_by_uuid(const char *start, size_t length)
{
    for (int card = 0; card < MOST_CARDS; card++) {
        char uuid[64];
        snprintf(uuid, sizeof uuid, CARD_UUID_FORMAT, card);
        if (is_card_allowed(card) && length > strlen("GPU-") && !strncmp(start, uuid, length))
            return card;
    }
    return -1;
}

enum link { NO_LINK, PCIE, NVLINK };

/* Each rule is KIND, CARD=KIND or CARD-CARD=KIND, and the last that applies holds. */
static inline enum link find_link(int one, int other)
{
    enum link link = PCIE;
    for (const char *rule = getenv("EMULATED_CUDA_LINKS") ?: ""; *rule; rule += *rule == ',') {
        bool applies = true;
        for (; *rule >= '0' && *rule <= '9' && rule[1]; rule += 2)
            applies &= *rule == '0' + one || *rule == '0' + other;
        if (applies)
            link = !strncmp(rule, "nvlink", 6) ? NVLINK : !strncmp(rule, "pcie", 4) ? PCIE : NO_LINK;
        rule += strcspn(rule, ",");
    }
    return link;
}
