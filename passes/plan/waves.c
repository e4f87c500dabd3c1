// Saves launches on a GPU, where the kernels of a level are one launch and each product is another.
// Fusion puts every group as early as it can go. Here products stay put, and the kernels of a level
// wait for a later launch unless one of them cannot. So the sum that gives a bias its gradient
// needs no launch of its own.
#include "base/integer.h"
#include "passes/plan/planning.h"

#include <stdlib.h>

typedef struct {
    Group *group;
    int32_t deadline; // The highest level that leaves every product in place.
    bool is_stack;    // It is complete in the level of its last element, and needs no launch.
    bool is_placed;
} Task;

typedef ARRAY(Task *) Tasks;

static bool may_wait(const Task *task) {
    KernelKind kind = task->group->kind;
    return kind == KERNEL_MAP || kind == KERNEL_ROW || kind == KERNEL_SCATTER;
}

// Each comes after those that it follows.
static int compare_tasks(const void *left, const void *right) {
    const Task *a = *(Task *const *)left;
    const Task *b = *(Task *const *)right;
    if (a->group->level != b->group->level) {
        return a->group->level - b->group->level;
    }
    return a->is_stack != b->is_stack ? a->is_stack - b->is_stack : (int)(a - b);
}

static void find_deadlines(Task *all, Tasks order) {
    int32_t last = order.items[order.count - 1]->group->level;
    for (int32_t i = 0; i < order.count; i++) {
        all[i].deadline = may_wait(&all[i]) ? last : all[i].group->level;
    }
    for (int32_t i = order.count - 1; i >= 0; i--) {
        const Task *task = order.items[i];
        for (int32_t j = 0; j < task->group->follows.count; j++) {
            Task *before = &all[task->group->follows.items[j]];
            before->deadline = (int32_t)min_of(before->deadline, task->deadline - !task->is_stack);
        }
    }
}

static bool is_ready(const Task *all, const Task *task, int32_t level) {
    for (int32_t i = 0; i < task->group->follows.count; i++) {
        const Task *before = &all[task->group->follows.items[i]];
        if (!before->is_placed || before->group->level > level - !task->is_stack) {
            return false;
        }
    }
    return true;
}

// Takes out of `waiting` all that run in this level.
static void fill_level(const Task *all, Tasks *waiting, int32_t level) {
    bool launches = false;
    for (int32_t i = 0; i < waiting->count; i++) {
        const Task *task = waiting->items[i];
        launches |= may_wait(task) && !task->is_stack && task->deadline == level;
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < waiting->count; i++) {
        Task *task = waiting->items[i];
        if ((launches || task->is_stack || !may_wait(task)) && is_ready(all, task, level)) {
            task->group->level = level;
            task->is_placed = true;
        } else {
            waiting->items[kept++] = task;
        }
    }
    waiting->count = kept;
}

void share_launches(const Fusion *fusion, Groups *groups) {
    if (groups->count < 2) {
        return;
    }
    Arena *arena = fusion->program->arena;
    Task *all = NEW(arena, Task, groups->count);
    Tasks order = {0};
    for (int32_t i = 0; i < groups->count; i++) {
        all[i].group = &groups->all[i];
        all[i].is_stack = is_stack(fusion, groups->all[i].members.items[0]);
        PUSH(arena, order, &all[i]);
    }
    qsort((void *)order.items, (size_t)order.count, sizeof(Task *), compare_tasks);
    find_deadlines(all, order);
    Tasks waiting = {0};
    for (int32_t level = 0, next = 0; next < order.count || waiting.count; level++) {
        for (; next < order.count && order.items[next]->group->level == level; next++) {
            PUSH(arena, waiting, order.items[next]);
        }
        fill_level(all, &waiting, level);
    }
}
