// What the host and the kernels agree on. Plain C, the same in every build.
#pragma once
#include <stdint.h>

enum {
  EP_MAX_RANKS = 128,
  EP_MAX_TOPK = 32,
  EP_MAX_BLOCKS = 1024,
  EP_MAX_WARPS = 16,
  EP_MAX_CHUNKS = 8,
  EP_PING_TRIPS = 16,
  EP_SLOTS = 16,         // launches that keep epochs and stamps of their own
  EP_SCALE_BLOCK = 128,  // values to a scale in EP_FP8_BLOCKS
};

#define EP_FOR_EACH_KERNEL(X)                          \
  X(EP_INTRA_DISPATCH, intra_dispatch)                 \
  X(EP_INTRA_LL_DISPATCH, intra_ll_dispatch)           \
  X(EP_INTRA_COMBINE, intra_combine)                   \
  X(EP_INTER_DISPATCH, inter_dispatch)                 \
  X(EP_INTER_COMBINE, inter_combine)                   \
  X(EP_V1_DISPATCH, v1_dispatch)                       \
  X(EP_V1_LL_DISPATCH, v1_ll_dispatch)                 \
  X(EP_V1_COMBINE, v1_combine)                         \
  X(EP_V1_LL_COMBINE_FORWARD, v1_ll_combine_forward)   \
  X(EP_V1_LL_COMBINE_REDUCE, v1_ll_combine_reduce)     \
  X(EP_ASYNC_DISPATCH_SEND, async_dispatch_send)       \
  X(EP_ASYNC_DISPATCH_RECEIVE, async_dispatch_receive) \
  X(EP_ASYNC_COMBINE_SEND, async_combine_send)         \
  X(EP_ASYNC_COMBINE_RECEIVE, async_combine_receive)   \
  X(EP_PACKED_DISPATCH_PACK, packed_dispatch_pack)     \
  X(EP_PACKED_DISPATCH_UNPACK, packed_dispatch_unpack) \
  X(EP_PACKED_COMBINE_PACK, packed_combine_pack)       \
  X(EP_PACKED_COMBINE_UNPACK, packed_combine_unpack)   \
  X(EP_EXPERT, expert)                                 \
  X(EP_COUNT_SLOTS, count_slots)                       \
  X(EP_MARK, mark)                                     \
  X(EP_MEET, meet)                                     \
  X(EP_PING, ping)                                     \
  X(EP_PING_ROWS, ping_rows)                           \
  X(EP_OVERWRITE_CACHE, overwrite_cache)

#define EP_KERNEL_ID(id, name) id,
enum { EP_FOR_EACH_KERNEL(EP_KERNEL_ID) EP_KERNELS };

// Each launch of a round has its own slot.
enum {
  EP_SLOT_OVERWRITE,
  EP_SLOT_ALIGN,
  EP_SLOT_DISPATCH,
  EP_SLOT_DISPATCH_END,
  EP_SLOT_COUNT,
  EP_SLOT_COPY_DISPATCH,
  EP_SLOT_COPY_DISPATCH_END,
  EP_SLOT_EXPERT,
  EP_SLOT_COMBINE,
  EP_SLOT_COMBINE_END,
  EP_SLOT_COPY_COMBINE,
  EP_SLOT_COPY_COMBINE_END,
  EP_SLOT_PING,
  EP_SLOT_PING_ROWS,
};

// What a flag or a network signal announces, in the order of a round.
enum {
  EP_STEP_ALIGNED,
  EP_STEP_COUNTS,
  EP_STEP_CHUNK,  // the first of EP_MAX_CHUNKS
  EP_STEP_DELIVERED = EP_STEP_CHUNK + EP_MAX_CHUNKS,
  EP_STEP_DISPATCH_COPIED,
  EP_STEP_RETURNED,
  EP_STEP_PARTIAL_SUMS,
  EP_STEP_COMBINE_COPIED,
  EP_STEPS = 16,
};

enum { EP_BF16, EP_FP8, EP_FP4, EP_FP8_BLOCKS };
enum { EP_NET_NONE, EP_NET_MEMORY, EP_NET_TCP, EP_NET_GIN, EP_NET_SENDRECV };
enum { EP_STAGE_PLAN, EP_STAGE_SEND, EP_STAGE_FORWARD, EP_STAGE_WAIT, EP_STAGE_REDUCE };
enum { EP_FAULT_LATE = 1, EP_FAULT_OVERFLOW, EP_FAULT_BAD_COUNT };

// Whom a rank meets over the network in dispatch. Combine runs the other way.
enum { EP_SENDS_TO = 1, EP_HEARS_FROM = 2 };

typedef struct {
  uint64_t epoch;
  uint32_t sleepers;  // CPU threads asleep on the flag
  uint32_t unused;
} ep_flag;

// Sticky: once `fault` is set, every kernel of the rank returns at once.
typedef struct {
  uint64_t fault;
  uint64_t epoch, slot;
  uint64_t peer;                // of an overflow or a bad count
  uint64_t late[EP_MAX_RANKS];  // EP_STEPS minus the lowest step that the peer has not signalled
} ep_status;

typedef struct {
  uint32_t first, rows;
} ep_arrival;

// What the host asks of the next ping.
typedef struct {
  uint64_t earlier_trips;  // with this peer
  uint32_t peer, calls;
} ep_ping;

// The start of every window.
typedef struct {
  // Written by peers.
  ep_flag flag[EP_MAX_RANKS][EP_STEPS];            // by sender
  uint32_t announced[EP_MAX_RANKS][EP_MAX_RANKS];  // IntraNode's counts, by sender and destination

  // The rest is the rank's own.
  uint64_t epoch[EP_MAX_BLOCKS][EP_SLOTS];         // a block counts its own launches, so none is read late
  uint32_t gathered[EP_STEPS];                     // blocks that have finished their share of a step
  uint32_t sent[EP_MAX_CHUNKS][EP_MAX_RANKS];      // rows to each hop, up to the end of each chunk
  uint32_t forwarded[EP_MAX_RANKS][EP_MAX_RANKS];  // rows passed on, by origin and destination
  uint32_t inbox_rows[EP_MAX_RANKS];               // by origin
  uint32_t first_row[EP_MAX_RANKS];                // where IntraNode's rows start at each destination
  ep_arrival arrival[EP_MAX_RANKS];                // each origin's rows in `received`
  uint32_t tokens;                                 // in `input`; the host writes it
  uint32_t events;                                 // in `trace`, lost ones included
  ep_status status;
  ep_ping ping;
  uint64_t trip_ns;  // of the last ping
} ep_control;

// What an origin's rows come with. It lies apart from ep_control because puts may write it.
typedef struct {
  uint32_t delivered;
  uint32_t chunk_end[EP_MAX_CHUNKS];
  uint32_t unused[7];
} ep_counts;

typedef struct {
  uint64_t epoch, begin_ns, end_ns, waited_ns;
} ep_stamp;

typedef struct {
  uint64_t epoch, begin_ns, end_ns;
  uint8_t stage, slot;
  int16_t peer;  // whom a wait was for, or -1
  uint32_t block;
} ep_event;

// A dispatched record is its values, then this, then the ids, the weights and the scales.
typedef struct {
  uint32_t rank, token;
} ep_origin;

// Where each region starts in a window.
typedef struct {
  int64_t counts;            // ep_counts, by origin
  int64_t received;          // records
  int64_t inbox;             // records for a forwarder, by seat
  int64_t returned;          // wire rows that experts' ranks pushed or put
  int64_t partial_sums;      // wire rows from forwarders, by other node
  int64_t input;             // records
  int64_t dispatch_staging;  // records packed by destination
  int64_t expert_rows;       // one for each received record
  int64_t combine_staging;   // wire rows on their way out
  int64_t output;
  int64_t routes;       // by seat and token: a count, then that many (hop, row) entries
  int64_t slot_counts;  // tokens for each local slot
  int64_t stamps;       // ep_stamp, by slot and epoch
  int64_t trace;        // ep_event
  int64_t scratch;      // what overwrite_cache writes
} ep_offsets;

// One rank's view of a case. A seat numbers the origins that one forwarder serves; seat 0 is its own.
typedef struct {
  ep_offsets at;
  int64_t scratch_bytes;
  uint64_t first_epoch;
  uint64_t slot_reciprocal;  // 2^32 / slots_per_rank, rounded up
  uint32_t rank, ranks;
  uint32_t node_first, node_size;  // the ranks within reach of a pointer
  uint32_t slots_per_rank, topk, hidden;
  uint32_t columns;  // of a combined row, with padding
  uint32_t max_tokens, segment_rows, return_rows;
  uint32_t chunks, chunk_tokens;
  uint32_t seats;  // that this rank serves
  uint32_t record_bytes, origin_offset, expert_row_bytes, wire_row_bytes;
  uint32_t stamp_rounds, trace_events;
  uint8_t dispatch_format, expert_format, wire_format, network;
  uint8_t dense;               // received rows lie end to end, not in a segment for each origin
  uint8_t two_hop;             // other nodes are reached through forwarders
  uint8_t broadcast;           // every row goes to every forwarder
  uint8_t packed;              // rows for other ranks are only staged; a later launch moves them
  uint8_t pull;                // combine reads experts' rows where they lie
  uint8_t hop[EP_MAX_RANKS];   // where this rank sends a row for each destination
  uint8_t role[EP_MAX_RANKS];  // EP_SENDS_TO and EP_HEARS_FROM
  uint8_t node_of[EP_MAX_RANKS];
  uint8_t reducer[EP_MAX_RANKS];     // the rank that sums this rank's rows for each origin
  uint8_t seat_here[EP_MAX_RANKS];   // each origin's seat at that rank
  uint8_t seat_there[EP_MAX_RANKS];  // this rank's seat at each of its forwarders
  uint8_t seated[EP_MAX_RANKS];      // the origin in each of this rank's seats
} ep_plan;

// The backend fills in all but the plan.
typedef struct {
  ep_plan plan;
  char* window[EP_MAX_RANKS];  // this rank's, its node's and, with EP_NET_MEMORY, all others
  const uint64_t* abort;       // the host sets it to end all waits
  uint64_t timeout_ns;
  void* network;  // the platform's state for EP_NET_TCP or EP_NET_GIN
} ep_args;

typedef struct {
  uint32_t slot;
  uint32_t bare;  // reuse the last routes and do no arithmetic: the transfers alone
} ep_launch;
