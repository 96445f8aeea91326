/* Keeps the messages that are still on their way when the call that sent them returns. Each is
 * counted at once, and moves to another row whenever UCX shows more of its route.
 *
 * Nothing says when UCX has done with a message, so the newest push the oldest out. */
#include <pthread.h>

#include "routes.h"

enum { MAX_MESSAGES = 1 << 14, ALIAS_SETS = 1 << 13, SET_SIZE = 8, SEARCHED_MESSAGES = 512 };

__thread struct message *current_message;

/* A message has the place that its number gives it. */
static struct kept {
    struct message message;
    uint64_t number;
} messages[MAX_MESSAGES];
/* Those up to the second number are the parent's, in a forked child. */
static uint64_t latest_number, inherited_number;
static struct alias_entry {
    uint64_t value, number;
    enum alias alias;
} aliases[ALIAS_SETS][SET_SIZE];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void forget_messages_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    inherited_number = latest_number;
}

/* Returns the alias's entry, or else the one in its set that is for the oldest message. */
static struct alias_entry *find_alias_entry(enum alias alias, uint64_t value)
{
    struct alias_entry *set = aliases[hash_pair(value, alias) % ALIAS_SETS], *oldest = set;

    for (struct alias_entry *entry = set; entry < set + SET_SIZE; entry++) {
        if (entry->value == value && entry->alias == alias) {
            return entry;
        }
        oldest = entry->number < oldest->number ? entry : oldest;
    }
    return oldest;
}

struct message *keep_message(struct message *message)
{
    if (message->is_kept) {
        return message;
    }
    /* An incoming one is counted only once it is taken up, which saves rows. */
    bool is_counted = !(message->description.facts & INCOMING);
    struct row *row = is_counted ? count_in_row(&message->description, message->size, 0) : NULL;
    pthread_mutex_lock(&lock);
    struct kept *kept = &messages[++latest_number % MAX_MESSAGES];
    *kept = (struct kept){*message, latest_number};
    kept->message.row = row;
    kept->message.is_kept = true;
    *find_alias_entry(BY_START, message->start) =
        (struct alias_entry){message->start, latest_number, BY_START};
    pthread_mutex_unlock(&lock);
    return &kept->message;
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
                    kept->number == entry.number && entry.number > inherited_number;
    pthread_mutex_unlock(&lock);
    return is_found ? &kept->message : NULL;
}

struct message *find_by_address(uintptr_t address, uint32_t mask, uint32_t facts)
{
    struct message *found = find_by_alias(BY_START, address);

    if (found && (found->description.facts & mask) == facts) {
        return found;
    }
    found = NULL;
    pthread_mutex_lock(&lock);
    for (uint64_t age = 0;
         !found && age < SEARCHED_MESSAGES && age < latest_number - inherited_number; age++) {
        struct message *message = &messages[(latest_number - age) % MAX_MESSAGES].message;
        if ((message->description.facts & mask) == facts &&
            (address == ANY_ADDRESS || is_in_message(message, address))) {
            found = message;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

struct message *find_open_offer(uintptr_t start)
{
    /* No offer before this one is open. */
    static uint64_t first_open = 1;
    struct message *found = NULL;

    pthread_mutex_lock(&lock);
    if (first_open + MAX_MESSAGES <= latest_number) {
        first_open = latest_number - MAX_MESSAGES + 1;
    }
    for (uint64_t number = first_open; !found && number <= latest_number; number++) {
        struct message *message = &messages[number % MAX_MESSAGES].message;
        bool is_open = (message->description.facts & (INCOMING | TAKEN_UP)) == INCOMING &&
                       number > inherited_number;
        first_open += !is_open && number == first_open;
        found = is_open && message->start == start ? message : NULL;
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
    return sequence ? hash_pair(++sequence->length, offer) : 0;
}

/* Moves a message to the row for its present description. */
static void recount(struct message *message, uint64_t token)
{
    uint32_t facts = message->description.facts;
    bool is_counted = message->row || (facts & INCOMING && facts & TAKEN_UP);
    struct row *row = is_counted ? count_in_row(&message->description, message->size, token) : NULL;

    if (row) {
        remove_from_row(message->row, message->size, message->token);
        message->row = row;
    }
    message->token = row || !is_counted ? token : message->token;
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
