// An id names a descriptor of its creator, which the others open through /proc. A rank holds a lock
// on one byte of the file, and the system frees that when the process ends.
#include "tests/gpusim/nccl/meeting.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NAME_PREFIX "gpusim nccl "
#define SEATS_BYTES (MAX_SEATS * sizeof(Seat))
// The file is sparse.
#define MAILBOX_BYTES (INT64_C(1) << 36)

typedef struct {
    pid_t process;
    int file;
    char name[64];
} Address;

_Static_assert(sizeof(Address) <= sizeof(ncclUniqueId), "an id holds an address");

static Address address_of(const ncclUniqueId *id) {
    Address address;
    memcpy(&address, id, sizeof address);
    address.name[sizeof address.name - 1] = 0;
    return address;
}

bool meeting_create(ncclUniqueId *id) {
    Address address = {.process = getpid()};
    snprintf(address.name, sizeof address.name, NAME_PREFIX "%.6f", simulator_milliseconds());
    address.file = memfd_create(address.name, MFD_CLOEXEC);
    if (address.file < 0) {
        return false;
    }
    if (ftruncate(address.file, SEATS_BYTES) != 0) {
        close(address.file);
        return false;
    }
    *id = (ncclUniqueId){0};
    memcpy(id, &address, sizeof address);
    return true;
}

bool meeting_id_is_valid(const ncclUniqueId *id) {
    return strncmp(address_of(id).name, NAME_PREFIX, strlen(NAME_PREFIX)) == 0;
}

// The descriptor's number may have gone to another file since.
static int open_address(Address address) {
    char path[64];
    char target[128] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", address.process, address.file);
    if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, address.name)) {
        return -1;
    }
    return address.process == getpid() ? address.file : open(path, O_RDWR | O_CLOEXEC);
}

bool meeting_open(Meeting *meeting, const ncclUniqueId *id) {
    int file = open_address(address_of(id));
    if (file < 0) {
        return false;
    }
    void *seats = mmap(NULL, SEATS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (seats == MAP_FAILED) {
        close(file);
        return false;
    }
    *meeting = (Meeting){file, seats};
    return true;
}

static struct flock lock_of(int rank) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

bool meeting_take_seat(const Meeting *meeting, int rank, int rank_count, int device) {
    struct flock lock = lock_of(rank);
    Seat *seat = &meeting->seats[rank];
    if (fcntl(meeting->file, F_SETLK, &lock) != 0 || seat->state != SEAT_EMPTY) {
        return false;
    }
    seat->rank_count = rank_count;
    seat->device = device;
    seat->state = SEAT_TAKEN;
    return true;
}

bool meeting_has_lost(const Meeting *meeting, int rank) {
    struct flock lock = lock_of(rank);
    const Seat *seat = &meeting->seats[rank];
    return seat->state != SEAT_EMPTY && fcntl(meeting->file, F_GETLK, &lock) == 0 &&
           lock.l_type == F_UNLCK && seat->state != SEAT_LEFT;
}

void meeting_close(Meeting *meeting) {
    munmap(meeting->seats, SEATS_BYTES);
    close(meeting->file);
    meeting->seats = NULL;
}

static void transfer(const Meeting *meeting, Cursor *cursor, char *data, size_t size, bool writes) {
    int64_t mailbox = (1 + 2 * cursor->rank + cursor->number % 2) * MAILBOX_BYTES;
    while (size > 0) {
        ssize_t done = writes ? pwrite(meeting->file, data, size, mailbox + cursor->offset)
                              : pread(meeting->file, data, size, mailbox + cursor->offset);
        if (done <= 0) {
            perror("gpusim: cannot use the ranks' shared memory");
            abort();
        }
        data += done;
        size -= (size_t)done;
        cursor->offset += done;
    }
}

void meeting_write(const Meeting *meeting, Cursor *cursor, const void *data, size_t size) {
    transfer(meeting, cursor, (char *)data, size, true);
}

void meeting_read(const Meeting *meeting, Cursor *cursor, void *data, size_t size) {
    transfer(meeting, cursor, data, size, false);
}
