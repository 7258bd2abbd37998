// How ggml's threads share one operation. It has three phases: a set-up, tasks, and for attention
// a merge of the tasks' results.
//
// In a large operation every thread takes a part of each phase, with barriers between them.
//
// In a small one, barriers would cost more than the set-up does. So the first thread leads: it does
// the set-up and the merge alone, and the others help only with the tasks. Nobody waits for a
// helper that holds no task, and a helper that waits can prefetch weights.
#pragma once

#include <sched.h>

#include <atomic>
#include <vector>

#include "ggml.h"
#include "scratch.h"

// What the threads share through one graph. Each step, which is one operation, has a higher number
// than the last, so a helper that comes late can tell that it has, and nothing needs a reset.
struct Progress {
    struct Count {
        uint32_t step, count;
    };
    struct alignas(kCacheLine) SharedCount {
        std::atomic<uint64_t> both{0};

        static uint64_t pack(Count value) { return uint64_t{value.step} << 32 | value.count; }
        static Count unpack(uint64_t both) { return {uint32_t(both >> 32), uint32_t(both)}; }
    };

    SharedCount offered;             // the tasks of the latest step that the leader has set up
    std::vector<SharedCount> taken;  // from each thread's range of tasks
    alignas(kCacheLine) std::atomic<int64_t> finished{0};

    explicit Progress(int threads) : taken(threads) {}
};

class Team {
  public:
    struct Range {
        int64_t first, end;
    };

    const int index, count;  // of this thread, and of all
    uint8_t* const work;     // scratch memory, which all threads share

    Team(const ggml::Thread& thread, Progress& progress, uint32_t step, bool is_led)
        : index(thread.index),
          count(thread.count),
          work(thread.work),
          pool_(thread.pool),
          progress_(progress),
          step_(step),
          is_led_(is_led) {}

    bool is_helper() const { return is_led_ && index > 0; }

    // This thread's part of `items` in the set-up or the merge.
    Range part(int64_t items) const {
        if (is_led_) return {0, index == 0 ? items : 0};
        return {divide_up(items * index, count), divide_up(items * (index + 1), count)};
    }

    // The tasks that a thread takes first, so that it reads memory in order.
    Range own_tasks(int64_t tasks, int thread) const {
        return {tasks * thread / count, tasks * (thread + 1) / count};
    }

    // For a helper: whether the leader is still busy with the set-up or with earlier steps.
    bool must_wait() const { return offered().step < step_; }

    // Ends the set-up, and calls `work(task)` for this thread's share of `count_tasks()` tasks. A
    // thread that has done its own steals the others', so one that is preempted delays only the
    // tasks that it had taken. Only within `work` may a helper touch tensors or scratch memory.
    template <class CountTasks, class Work>
    void run_tasks(CountTasks count_tasks, Work work_on) {
        const int64_t tasks = start(count_tasks);
        int64_t finished = 0;
        for (int turn = 0; turn < count; turn++) {
            const int owner = (index + turn) % count;
            const Range range = own_tasks(tasks, owner);
            for (Range some; (some = take(owner, range)).first < range.end;) {
                for (int64_t task = some.first; task < some.end; task++, finished++) work_on(task);
            }
        }
        if (is_helper()) {
            if (finished) progress_.finished.fetch_add(finished, std::memory_order_release);
        } else if (is_led_ && finished < tasks) {
            wait_until([&] {
                return progress_.finished.load(std::memory_order_acquire) == tasks - finished;
            });
            progress_.finished.store(0, std::memory_order_relaxed);
        }
    }

    // Call it between the tasks and a merge.
    void wait_for_tasks() const {
        if (!is_led_) ggml::call.barrier(pool_);
    }

  private:
    using SharedCount = Progress::SharedCount;

    Progress::Count offered() const {
        return SharedCount::unpack(progress_.offered.both.load(std::memory_order_acquire));
    }

    template <class CountTasks>
    int64_t start(CountTasks count_tasks) {
        if (is_helper()) {
            wait_until([&] { return !must_wait(); });
            const Progress::Count latest = offered();
            return latest.step == step_ ? latest.count : 0;
        }
        if (!is_led_) ggml::call.barrier(pool_);
        const uint32_t tasks = count_tasks();
        if (is_led_) {
            const uint64_t both = SharedCount::pack({step_, tasks});
            progress_.offered.both.store(both, std::memory_order_release);
        }
        return tasks;
    }

    // The next tasks of this range, which start at its end if none is left. The atomic waits for
    // the last task's stores, and meanwhile no weights are fetched. So it takes a share of the
    // rest.
    Range take(int owner, Range range) {
        constexpr int kParts = 3;
        std::atomic<uint64_t>& taken = progress_.taken[owner].both;
        for (uint64_t seen = taken.load(std::memory_order_relaxed);;) {
            const Progress::Count last = SharedCount::unpack(seen);
            const uint32_t next = last.step == step_ ? last.count : 0;
            const int64_t first = range.first + next;
            if (last.step > step_ || first >= range.end) return {range.end, range.end};
            const uint32_t share = (range.end - first + kParts - 1) / kParts;
            const uint64_t wanted = SharedCount::pack({step_, next + share});
            if (taken.compare_exchange_weak(seen, wanted, std::memory_order_relaxed)) {
                return {first, first + share};
            }
        }
    }

    // Most waits last microseconds. In a longer one, the awaited thread may need this core.
    template <class Condition>
    static void wait_until(Condition condition) {
        constexpr int kSpins = 4000;
        for (int spins = 0; !condition();) {
            if (spins < kSpins) {
                spins++;
                _mm_pause();
            } else {
                sched_yield();
            }
        }
    }

    void* pool_;
    Progress& progress_;
    uint32_t step_;
    bool is_led_;
};
