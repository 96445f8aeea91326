/* Finds the message that an operation on a transport is for, and notes what it shows of the route.
 *
 * A large message is first offered to its receiver, which may fetch it without the sender's knowing
 * how. So the receiver keeps an account too, under a key that both sides take from the offer. */
#include "routes.h"

enum { MAX_STAGING_RANGES = 1024 };

/* The memory that UCX has allocated for itself. This is a ring. */
static struct {
    uintptr_t start, end;
} staging_ranges[MAX_STAGING_RANGES];
static unsigned staging_count;
/* The lane through which a peer's staging buffers were last mapped. UCX keeps such mappings. */
static uint64_t mapped_lane;

void note_staging_memory(uintptr_t start, size_t size)
{
    unsigned index = __atomic_fetch_add(&staging_count, 1, __ATOMIC_RELAXED) % MAX_STAGING_RANGES;

    staging_ranges[index].start = start;
    STORE(staging_ranges[index].end, start + size);
}

void forget_staging_memory(uintptr_t start)
{
    for (unsigned i = 0; i < MAX_STAGING_RANGES && i < LOAD(staging_count); i++) {
        if (staging_ranges[i].start == start) {
            STORE(staging_ranges[i].end, 0);
        }
    }
}

static bool is_staging_memory(uintptr_t address)
{
    for (unsigned i = 0; i < MAX_STAGING_RANGES && i < LOAD(staging_count); i++) {
        if (staging_ranges[i].start <= address && address < LOAD(staging_ranges[i].end)) {
            return true;
        }
    }
    return false;
}

static bool has_fact(const struct message *message, uint32_t facts)
{
    return message && message->description.facts & facts;
}

/* Returns what the place where a receiver takes a message in shows. */
static uint32_t describe_destination(uintptr_t address)
{
    if (is_staging_memory(address)) {
        return THROUGH_BUFFERS;
    }
    return address && find_memory_type(address) == UCS_MEMORY_TYPE_HOST ? HOST_AT_OTHER_END : 0;
}

/* A callback's argument is the request, or a structure that begins with a pointer to that. */
static struct message *find_by_argument(const void *argument)
{
    struct message *message = find_by_alias(BY_REQUEST, (uintptr_t)argument);

    return message || !argument ? message : find_by_alias(BY_REQUEST, *(uintptr_t *)argument);
}

/* Finds a message of this process's, for an operation that UCX had put off. */
static struct message *find_own_message(const struct remote_access *access)
{
    struct message *message = find_by_alias(BY_COMPLETION, (uintptr_t)access->completion);

    if (!access->local) {
        return find_by_argument(access->argument);
    }
    if (message && !has_fact(message, INCOMING) && is_in_message(message, access->local) &&
        has_fact(message, GET) == access->is_get) {
        return message;
    }
    if (!access->is_get && is_staging_memory(access->local)) {
        message = find_by_alias(BY_STAGING_BUFFER, access->local);
        return has_fact(message, INCOMING) ? NULL : message;
    }
    return find_by_address(access->local, INCOMING | GET, access->is_get ? GET : 0);
}

static struct message *note_fetch(const struct lane *lane, const struct remote_access *access)
{
    struct message *message = current_message;
    /* Only a process that sends to itself fetches with a copy on the GPU. */
    uint32_t wanted = INCOMING | (lane->is_gpu_copy ? SAME_PROCESS : 0);

    if (!message || (message->description.facts & wanted) != wanted) {
        /* Offers of the same buffer are taken up in order, each from its start. */
        message = find_by_alias(BY_COMPLETION, (uintptr_t)access->completion);
        bool is_continued = has_fact(message, INCOMING) && message->start != access->remote &&
                            is_in_message(message, access->remote);
        if (!is_continued && !lane->is_gpu_copy) {
            message = find_open_offer(access->remote);
        }
        if (!has_fact(message, INCOMING) || !is_in_message(message, access->remote)) {
            message = find_by_address(access->remote, wanted, wanted);
        }
    }
    if (message) {
        uint32_t facts = describe_destination(access->local);
        add_facts(message, lane->facts | facts | (facts & THROUGH_BUFFERS ? 0 : DIRECT), lane->bit);
        add_alias(message, BY_COMPLETION, (uintptr_t)access->completion);
        add_alias(message, BY_STAGING_BUFFER, facts & THROUGH_BUFFERS ? access->local : 0);
    }
    return message;
}

/* A receiver's last copy, out of its staging buffer, shows what memory the message was for. */
static bool note_delivery(const struct remote_access *access)
{
    uintptr_t source = access->is_get ? access->remote : access->local;
    uintptr_t target = access->is_get ? access->local : access->remote;
    struct message *message = access->is_copied ? NULL : find_by_alias(BY_STAGING_BUFFER, source);

    if (has_fact(message, INCOMING)) {
        add_facts(message, describe_destination(target), 0);
    }
    return has_fact(message, INCOMING);
}

/* The GPU's end of such a copy is the remote one. */
static struct message *note_gpu_copy(const struct lane *lane, const struct remote_access *access,
                                     struct message *message)
{
    if (has_fact(message, SAME_PROCESS | PUT | GET) && is_in_message(message, access->local)) {
        add_facts(message, DIRECT | SAME_PROCESS, lane->bit);
    } else if (message && is_in_message(message, access->remote)) {
        bool is_to_peer = !access->is_copied && !is_staging_memory(access->local);
        add_facts(message, THROUGH_BUFFERS, is_to_peer ? mapped_lane : 0);
        add_alias(message, BY_STAGING_BUFFER, access->local);
    } else if (!note_delivery(access) && !message && access->is_get) {
        return note_fetch(lane, access);
    }
    return message;
}

struct message *note_remote_access(const struct lane *lane, const struct remote_access *access)
{
    struct message *message = has_fact(current_message, INCOMING) ? NULL : current_message;

    if (lane->is_gpu_copy) {
        return note_gpu_copy(lane, access, message);
    }
    if (!message && !has_fact(current_message, INCOMING)) {
        message = find_own_message(access);
    }
    if (access->is_get && !has_fact(message, GET)) {
        return note_fetch(lane, access);
    }
    if (message) {
        bool is_staged = access->local && !is_in_message(message, access->local);
        uint32_t way = is_staged ? THROUGH_BUFFERS : access->is_copied ? COPIED_IN : DIRECT;
        add_facts(message, lane->facts | way, lane->bit);
        add_alias(message, BY_COMPLETION, (uintptr_t)access->completion);
    }
    return message;
}

void note_mapped_access(const struct lane *lane, uintptr_t remote)
{
    if (has_fact(current_message, OFFERED) && !has_fact(current_message, INCOMING)) {
        /* The sender copies into a buffer of the receiver's, which says whether that is staging. */
        mapped_lane = lane->bit;
        add_facts(current_message, lane->facts | DIRECT, lane->bit);
    } else {
        note_fetch(lane, &(struct remote_access){.is_get = true, .remote = remote});
    }
}

static bool is_control_message(uint8_t id)
{
    const uint32_t ids = 1 << UCP_AM_ID_WIREUP | 1 << UCP_AM_ID_EAGER_SYNC_ACK |
                         1 << UCP_AM_ID_RNDV_ATS | 1 << UCP_AM_ID_OFFLOAD_SYNC_ACK |
                         1 << UCP_AM_ID_RNDV_ATP | 1 << UCP_AM_ID_GET_REP |
                         1 << UCP_AM_ID_ATOMIC_REQ | 1 << UCP_AM_ID_ATOMIC_REP | 1 << UCP_AM_ID_CMPL;

    return id < 32 && ids >> id & 1;
}

struct message *note_active_message(const struct lane *lane, uint8_t id, uintptr_t data,
                                    const void *argument)
{
    struct message *message = current_message;

    if (is_control_message(id)) {
        return NULL;
    }
    if (id == UCP_AM_ID_RNDV_RTR) {
        /* An optional pipeline carries out a get by asking the other side to write. */
        if (has_fact(message, GET)) {
            add_facts(message, lane->facts | THROUGH_BUFFERS, 0);
        }
        return message;
    }
    if (!message || has_fact(message, INCOMING)) {
        message = argument ? find_by_argument(argument) : find_by_address(data, INCOMING | GET, 0);
    }
    if (!message && (id == UCP_AM_ID_PUT || id == UCP_AM_ID_GET_REQ)) {
        /* The call that has sent it is still to return its request, on another thread. */
        uint32_t operation = id == UCP_AM_ID_PUT ? PUT : GET;
        message = find_by_address(ANY_ADDRESS, operation | TAKEN_UP | IN_MESSAGES | COPIED_IN,
                                  operation);
    }
    if (id != UCP_AM_ID_RNDV_RTS) {
        add_facts(message, lane->facts | IN_MESSAGES, lane->bit);
    }
    return message;
}

/* The key is coarse, to keep the rows few: the peer, 64 MiB of addresses and a power of two. */
static uint64_t make_offer_key(const ucp_rndv_rts_hdr_t *offer)
{
    uint64_t size_class = 64 - __builtin_clzl(offer->size | 1);

    return hash_pair(hash_pair(offer->ep_id, offer->address >> 26), size_class) | 1;
}

void note_sent_header(const struct lane *lane, struct message *message, uint8_t id,
                      const void *header)
{
    ucp_rndv_rts_hdr_t offer;
    ucp_rndv_rtr_hdr_t request;

    if (id == UCP_AM_ID_RNDV_RTS) {
        memcpy(&offer, header, sizeof offer);
        if (!message && !(message = find_by_address(offer.address, INCOMING | OFFERED | GET, 0))) {
            return;
        }
        if (has_fact(message, OFFERED)) {
            return; /* The transport had no room the first time. */
        }
        /* The answer may come in on another thread before the call has returned. */
        struct message *kept = keep_message(message);
        current_message = current_message == message ? kept : current_message;
        update_kept_message(kept, lane->facts | OFFERED, 0, make_offer_key(&offer));
        add_alias(kept, BY_OUTGOING_ID, offer.req_id);
    } else if (id == UCP_AM_ID_RNDV_RTR) {
        memcpy(&request, header, sizeof request);
        /* Two senders may have given their requests the same id. */
        message = has_fact(message, INCOMING) ? message : find_by_alias(BY_INCOMING_ID, request.sreq_id);
        uint32_t facts = describe_destination(request.address);
        add_facts(message, ASKED_FOR | facts | (request.address ? 0 : NO_TARGET), 0);
        add_alias(message, BY_STAGING_BUFFER, facts & THROUGH_BUFFERS ? request.address : 0);
    }
}

struct message *note_received_header(const struct lane *lane, uint8_t id, const void *header)
{
    ucp_rndv_rts_hdr_t offer;
    ucp_rndv_rtr_hdr_t request;

    if (id == UCP_AM_ID_RNDV_RTR) {
        memcpy(&request, header, sizeof request);
        struct message *message = find_by_alias(BY_OUTGOING_ID, request.sreq_id);
        add_facts(message, ASKED_FOR, 0);
        return message;
    }
    memcpy(&offer, header, sizeof offer);
    struct message *message = keep_message(&(struct message){
        .description.facts = INCOMING,
        .start = offer.address,
        .end = offer.address + offer.size,
        .size = offer.size});
    update_kept_message(message, lane->facts, 0, make_offer_key(&offer));
    add_alias(message, BY_INCOMING_ID, offer.req_id);
    return message;
}
