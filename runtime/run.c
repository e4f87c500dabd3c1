#include "runtime/run.h"

#include "base/integer.h"

RunWalk run_walk(const TargetView *target, const Ranks *ranks, ListRun run) {
    return (RunWalk){
        .target = target,
        .lists = step_lists(target, ranks->rank),
        .run = run,
        .is_alone = !ranks_communicate(ranks),
    };
}

static bool is_bucket(const TargetView *target, const StepLaunch *launch) {
    return launch->kind == LAUNCH_COLLECTIVE && target->collectives.items[launch->index].is_bucket;
}

static LaunchGroup take_group(RunWalk *walk, ListKind list) {
    const StepList *range = &walk->lists[list];
    const StepLaunch *launches = walk->target->launches.items + range->first + walk->done;
    LaunchGroup group = {
        .list = list,
        .first = range->first + walk->done,
        .count = 1,
        .are_collectives = launches->kind == LAUNCH_COLLECTIVE,
        .are_buckets = is_bucket(walk->target, launches),
    };
    while (++walk->done < range->count && launches[group.count].with_previous &&
           (launches[group.count].kind == LAUNCH_COLLECTIVE) == group.are_collectives &&
           is_bucket(walk->target, &launches[group.count]) == group.are_buckets) {
        group.count++;
    }
    return group;
}

static bool is_wanted(const RunWalk *walk, const LaunchGroup *group, bool idle) {
    if (!group->are_collectives) {
        return !idle;
    }
    bool is_micro_batch = group->list == LIST_FIRST || group->list == LIST_NEXT;
    return !walk->is_alone && (walk->run.closes || !group->are_buckets || !is_micro_batch);
}

bool run_next(RunWalk *walk, LaunchGroup *group) {
    const ListKind stages[] = {walk->run.list, LIST_COMBINE, LIST_CLOSE, LIST_GATHER};
    for (; walk->stage < (walk->run.closes ? COUNT_OF(stages) : 1); walk->stage++, walk->done = 0) {
        ListKind list = stages[walk->stage];
        bool idle = walk->run.idle && walk->stage == 0;
        if (walk->is_alone && (list == LIST_SUM || list == LIST_COMBINE)) {
            continue;
        }
        while (walk->done < walk->lists[list].count) {
            *group = take_group(walk, list);
            group->zeroes_first = idle && !group->are_buckets;
            if (is_wanted(walk, group, idle)) {
                return true;
            }
        }
    }
    return false;
}

bool run_is_joint(const TargetView *target, const Ranks *ranks, ListRun run) {
    RunWalk walk = run_walk(target, ranks, run);
    for (LaunchGroup group; !walk.is_alone && run_next(&walk, &group);) {
        if (group.are_collectives) {
            return true;
        }
    }
    return false;
}
