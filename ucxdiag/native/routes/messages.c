/* Keeps the messages that are still on their way when the call that sent them returns. Each is
 * counted at once, and moves to another row whenever UCX shows more of its route.
 *
 * Nothing says when UCX has done with a message, so the newest push the oldest out. */
#include <pthread.h>

#include "routes.h"

enum { MAX_MESSAGES = 1 << 14, ALIASES = 1 << 15, SEARCHED_MESSAGES = 512 };

__thread struct message *current_message;

/* A message has the place that its number gives it. */
static struct kept {
    struct message message;
    uint64_t number;
} messages[MAX_MESSAGES];
static uint64_t latest_number;
static struct alias_entry {
    uint64_t value, number;
    enum alias alias;
} aliases[ALIASES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct message *keep_message(struct message *message)
{
    if (message->is_kept) {
        return message;
    }
    struct row *row = count_in_row(&message->description, message->size, 0);
    pthread_mutex_lock(&lock);
    struct kept *kept = &messages[++latest_number % MAX_MESSAGES];
    *kept = (struct kept){*message, latest_number};
    kept->message.row = row;
    kept->message.is_kept = true;
    pthread_mutex_unlock(&lock);
    return &kept->message;
}

static struct alias_entry *find_alias_entry(enum alias alias, uint64_t value)
{
    return &aliases[hash_pair(value, alias) % ALIASES];
}

void add_alias(struct message *message, enum alias alias, uint64_t value)
{
    if (message && message->is_kept && value) {
        pthread_mutex_lock(&lock);
        *find_alias_entry(alias, value) =
            (struct alias_entry){value, ((struct kept *)message)->number, alias};
        pthread_mutex_unlock(&lock);
    }
}

struct message *find_by_alias(enum alias alias, uint64_t value)
{
    pthread_mutex_lock(&lock);
    struct alias_entry entry = *find_alias_entry(alias, value);
    struct kept *kept = &messages[entry.number % MAX_MESSAGES];
    bool is_found = value && entry.value == value && entry.alias == alias &&
                    kept->number == entry.number;
    pthread_mutex_unlock(&lock);
    return is_found ? &kept->message : NULL;
}

struct message *find_by_address(uintptr_t address, uint32_t mask, uint32_t facts,
                                enum preference preference)
{
    struct message *found = NULL;

    pthread_mutex_lock(&lock);
    for (uint64_t age = 0; age < SEARCHED_MESSAGES && age < latest_number; age++) {
        struct message *message = &messages[(latest_number - age) % MAX_MESSAGES].message;
        if ((message->description.facts & mask) == facts && message->row &&
            (address == ANY_ADDRESS || is_in_message(message, address))) {
            found = message;
            if (preference == NEWEST) {
                break;
            }
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

/* Offers between two processes keep their order, so both sides give a message the same token. */
static uint64_t make_token(uint64_t offer, bool is_incoming)
{
    static void *sequence_tree;
    static unsigned sequence_count;
    struct sequence {
        uint64_t key, length;
    } *sequence = find_by_key(&sequence_tree, offer - is_incoming);

    if (!sequence && sequence_count < MAX_MESSAGES) {
        sequence_count++;
        sequence = add_by_key(&sequence_tree, offer - is_incoming, sizeof *sequence);
    }
    return sequence ? hash_pair(hash_pair(++sequence->length, offer), offer) : 0;
}

/* Moves a message to the row for its present description. */
static void recount(struct message *message, uint64_t token)
{
    struct row *row = message->row ? count_in_row(&message->description, message->size, token) : NULL;

    if (row) {
        remove_from_row(message->row, message->size, message->token);
        message->row = row;
        message->token = token;
    }
}

void update_kept_message(struct message *message, uint32_t facts, uint64_t lanes, uint64_t offer)
{
    struct description *description = &message->description;

    pthread_mutex_lock(&lock);
    if (facts & ~description->facts || lanes & ~description->lanes || offer) {
        description->facts |= facts;
        description->lanes |= lanes;
        description->offer = offer ? offer : description->offer;
        recount(message, offer ? make_token(offer, description->facts & INCOMING) : message->token);
    }
    pthread_mutex_unlock(&lock);
}

void set_line(struct message *message, uint64_t line)
{
    if (!message->is_kept) {
        message->description.line = line;
        return;
    }
    pthread_mutex_lock(&lock);
    message->description.line = line;
    recount(message, message->token);
    pthread_mutex_unlock(&lock);
}

void forget_message(struct message *message)
{
    if (message->is_kept) {
        pthread_mutex_lock(&lock);
        remove_from_row(message->row, message->size, message->token);
        message->row = NULL;
        pthread_mutex_unlock(&lock);
    }
}
