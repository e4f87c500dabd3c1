// Where the processes of one communicator meet: a file in memory, with a seat and two mailboxes for
// each rank. It has no name in any folder, so it goes with its last user, however that one ends.
#pragma once

#include "tests/gpusim/core/simulator.h"

#include <nccl.h>
#include <stdatomic.h>

enum {
    MAX_SEATS = 64
};

typedef enum {
    SEAT_EMPTY,
    SEAT_TAKEN,
    SEAT_FINALIZED,
    SEAT_LEFT,
} SeatState;

// Only its own rank writes to it.
typedef struct {
    atomic_int state;
    int rank_count, device; // Set before the seat is taken.
    atomic_llong posted;    // How many messages the rank has sent.
} Seat;

typedef struct {
    int file;
    Seat *seats; // NULL while it is not open.
} Meeting;

bool meeting_create(ncclUniqueId *id);
// Whether meeting_create made it, in any process.
bool meeting_id_is_valid(const ncclUniqueId *id);
// Fails where the id's creator has left.
bool meeting_open(Meeting *meeting, const ncclUniqueId *id);
// Fails where another process has that seat.
bool meeting_take_seat(const Meeting *meeting, int rank, int rank_count, int device);
// Whether the process of another rank ended without leaving its seat.
bool meeting_has_lost(const Meeting *meeting, int rank);
void meeting_close(Meeting *meeting);

// Bytes of a rank's message of that number, counted from 1. A message lasts until the rank sends
// the next but one, which it cannot do before all ranks have sent the next.
typedef struct {
    int rank;
    int64_t number, offset;
} Cursor;

// Both move the cursor on.
void meeting_write(const Meeting *meeting, Cursor *cursor, const void *data, size_t size);
void meeting_read(const Meeting *meeting, Cursor *cursor, void *data, size_t size);
