// Orders the groups for least peak memory, and then packs that order into as few waves as the peak
// allows.
//
// The order is the program's, in which the backward pass undoes the forward one, with two changes.
// A group that needs no new buffer goes as soon as it can. One that makes more bytes than it could
// free waits for its first user, as the decoding of a weight does.
#include "passes/plan/schedule/schedule.h"

#include "base/integer.h"

#include <stdlib.h>

enum {
    // A further wave or launch is not worth less than this part of the plan's memory.
    SLACK_DIVISOR = 5,
    LONGEST_HOIST = 1024, // In waves. It keeps the time linear.
};

typedef struct {
    int64_t bytes;
    int32_t uses, met, last_wave;
} Temporary;

typedef struct {
    Group *group;
    ARRAY(Temporary *) temporaries; // That it writes or reads.
    int64_t made, read;             // Their bytes.
    int32_t turn;                   // What `order` is sorted by.
} Task;

typedef struct {
    const Groups *groups;
    Arena *arena;
    Task *tasks;  // By group.
    Task **order; // Each comes after those that it follows.
    int32_t waves;
} Scheduler;

static void add_use(Scheduler *s, GroupId group, Temporary *temporary) {
    PUSH(s->arena, s->tasks[group].temporaries, temporary);
    temporary->uses++;
}

static void find_temporaries(Scheduler *s) {
    const Storage *storage = s->groups->storage;
    Temporary *temporaries = NEW(s->arena, Temporary, storage->graph.count);
    for (NodeId id = 0; id < storage->graph.count; id++) {
        NodeId holder = node_at_home(storage, storage->places[id].home);
        if (!s->groups->escapes[id] || holder < 0) {
            continue;
        }
        int64_t bytes = type_bytes(storage->graph.items[id].type);
        temporaries[holder].bytes += bytes;
        GroupId maker = s->groups->makers[home_of(storage, id)];
        add_use(s, maker, &temporaries[holder]);
        s->tasks[maker].made += bytes;
        Readers readers = s->groups->readers[home_of(storage, id)];
        for (const Reader *reader = readers.items; readers.count--; reader++) {
            add_use(s, reader->group, &temporaries[holder]);
            s->tasks[reader->group].read += reader->group == maker ? 0 : bytes;
        }
    }
}

static int compare_tasks(const void *left, const void *right) {
    const Task *a = *(Task *const *)left;
    const Task *b = *(Task *const *)right;
    return a->turn != b->turn                   ? a->turn - b->turn
           : a->group->depth != b->group->depth ? a->group->depth - b->group->depth
                                                : (int)(a - b);
}

static void sort_tasks(Scheduler *s) {
    qsort((void *)s->order, (size_t)s->groups->count, sizeof(Task *), compare_tasks);
}

// Lowers the turn of each task that this one follows to `turn`, at most.
static void press_on(const Scheduler *s, const Task *task, int32_t turn) {
    for (int32_t i = 0; i < task->group->follows.count; i++) {
        Task *before = &s->tasks[task->group->follows.items[i]];
        before->turn = (int32_t)min_of(before->turn, turn);
    }
}

// Lowers each turn to `gap` before those of the task's users, and sorts by that.
static void sort_by_deadlines(Scheduler *s, int32_t gap) {
    for (int32_t at = s->groups->count - 1; at >= 0; at--) {
        press_on(s, s->order[at], s->order[at]->turn - gap);
    }
    sort_tasks(s);
}

static bool grows(const Task *task) {
    return task->made > task->read;
}

static void choose_order(Scheduler *s) {
    sort_tasks(s); // By depth alone.
    for (Task **at = s->order; at < s->order + s->groups->count; at++) {
        const Group *group = (*at)->group;
        (*at)->turn = (*at)->made ? group->members.items[0] : 0;
        for (int32_t i = 0; i < group->follows.count; i++) {
            (*at)->turn = (int32_t)max_of((*at)->turn, s->tasks[group->follows.items[i]].turn);
        }
    }
    for (Task *task = s->tasks; task < s->tasks + s->groups->count; task++) {
        task->turn = grows(task) ? INT32_MAX : task->turn;
    }
    sort_by_deadlines(s, 0);
}

static int32_t earliest_wave(const Scheduler *s, const Group *group) {
    int64_t wave = 0;
    for (int32_t i = 0; i < group->follows.count; i++) {
        wave = max_of(wave, s->groups->all[group->follows.items[i]].wave + 1);
    }
    return (int32_t)wave;
}

// Puts each task into the earliest wave from which on its results fit the budget, or else into a
// new one, where no more is live than at its place in the order. Returns the most that is live.
static int64_t form_waves(Scheduler *s, int64_t budget) {
    int64_t *live = NEW(s->arena, int64_t, s->groups->count + 1); // By wave, and after the last.
    int64_t peak = 0;
    s->waves = 0;
    for (Task **at = s->order; at < s->order + s->groups->count; at++) {
        const Task *task = *at;
        int64_t first = max_of(earliest_wave(s, task->group), s->waves - LONGEST_HOIST);
        int32_t wave = s->waves;
        while (wave > first && live[wave - 1] + task->made <= budget) {
            wave--;
        }
        if (wave == s->waves) {
            s->waves++;
            live[wave + 1] = live[wave];
        }
        task->group->wave = wave;
        for (; wave <= s->waves; wave++) {
            live[wave] += task->made;
            peak = max_of(peak, live[wave]);
        }
        for (int32_t i = 0; i < task->temporaries.count; i++) {
            Temporary *used = task->temporaries.items[i];
            used->last_wave = (int32_t)max_of(used->met ? used->last_wave : 0, task->group->wave);
            used->met = (used->met + 1) % used->uses;
            for (wave = used->last_wave + 1; !used->met && wave <= s->waves; wave++) {
                live[wave] -= used->bytes;
            }
        }
    }
    return peak;
}

static bool shares_launch(const Scheduler *s, const Task *task) {
    return (s->groups->storage->target->prefers & PREFERS_SHARED_LAUNCHES) &&
           !is_whole(task->group->domain.kind);
}

// Lets each fused kernel wait for a launch that another needs anyway, as far as that delays no
// whole op. So the sum that gives a bias its gradient needs none of its own. Returns which waves
// have one.
static bool *share_launches(Scheduler *s) {
    for (Task *task = s->tasks; task < s->tasks + s->groups->count; task++) {
        task->turn = shares_launch(s, task) ? s->waves - 1 : task->group->wave;
    }
    sort_by_deadlines(s, 1);
    bool *launches = NEW(s->arena, bool, s->waves);
    for (Task **at = s->order; at < s->order + s->groups->count; at++) {
        Group *group = (*at)->group;
        group->wave = (int32_t)max_of(group->wave, earliest_wave(s, group));
        while (group->wave < (*at)->turn && !launches[group->wave]) {
            group->wave++;
        }
        launches[group->wave] |= shares_launch(s, *at);
    }
    return launches;
}

// What fits the budget earlier still waits for its users, where that costs no launch.
static void delay_growth(Scheduler *s, const bool *launches) {
    for (Task *task = s->tasks; task < s->tasks + s->groups->count; task++) {
        task->turn = grows(task) ? s->waves - 1 : task->group->wave;
    }
    for (int32_t at = s->groups->count - 1; at >= 0; at--) {
        Task *task = s->order[at];
        while (shares_launch(s, task) && !launches[task->turn]) {
            task->turn--;
        }
        task->group->wave = task->turn;
        press_on(s, task, task->turn - 1);
    }
}

void schedule(Groups *groups, int64_t variable_bytes, int64_t memory_bytes, bool runs_once) {
    Arena *arena = groups->storage->program->arena;
    Scheduler s = {groups, arena, .tasks = NEW(arena, Task, groups->count),
                   .order = NEW(arena, Task *, groups->count)};
    for (GroupId id = 0; id < groups->count; id++) {
        s.tasks[id].group = &groups->all[id];
        s.order[id] = &s.tasks[id];
    }
    find_temporaries(&s);
    choose_order(&s);
    int64_t least = variable_bytes + form_waves(&s, -1);
    bool fuses = groups->storage->target->prefers & PREFERS_FUSION;
    if (fuses && runs_once) {
        form_waves(&s, max_of(least, memory_bytes) - variable_bytes);
    } else if (fuses) {
        form_waves(&s, max_of(least + least / SLACK_DIVISOR, memory_bytes) - variable_bytes);
        delay_growth(&s, share_launches(&s));
    }
}
