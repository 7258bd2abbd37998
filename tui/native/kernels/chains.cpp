#include "chains.h"

#include <deque>
#include <optional>

#include "deferred.h"

namespace chains {
namespace {

using ggml::Tensor;

// With more floats to go through, one thread alone would take longer than barriers do.
constexpr int64_t kMostLeaderFloats = 32 << 10;
// A pass can be cancelled only between two chains.
constexpr int kLongestChain = 64;

struct Step {
    Tensor* op;
    const Operation* operation;
    const weights::State* weights;
    const sequences::Runs* runs;
    const states::Places* places;
    ggml::Compute* by_ggml;  // if there is no `operation`
    Progress* progress;
    uint32_t number;
    bool is_led;
    const Step* next = nullptr;
};

// The graph that this thread is planning or computing.
struct Plan {
    std::deque<Step> steps;
    std::optional<Progress> progress;
    int chain_length = 0;  // of the chain that ends with the last step; 0 if that can't grow
    bool has_ended = true;
};

thread_local Plan current;

// A chain's first operation has its step in `extra`. What ggml is told to skip has this address.
char skipped;

int64_t floats_in(const Tensor* op) {
    const bool is_lookup = op->src[1] && op->src[1]->type == ggml::Type::I32 && !op->view_src;
    return op->src[0] && !is_lookup ? op->src[0]->elements() : op->elements();
}

}  // namespace

void skip(const Tensor* op, bool is_skipped) {
    Tensor* changed = const_cast<Tensor*>(op);
    changed->extra = is_skipped ? &skipped : nullptr;
    changed->flags = is_skipped ? op->flags & ~ggml::kComputeFlag : op->flags | ggml::kComputeFlag;
}

bool is_left_to_ggml(const Tensor* op) {
    return !op->extra && op->flags & ggml::kComputeFlag;
}

void plan(const Tensor* planned, int threads, const Operation* operation,
          const weights::State* weights) {
    Plan& graph = current;
    if (graph.has_ended) {
        graph.steps.clear();
        sequences::forget();
        states::forget();
        graph.progress.emplace(threads);
        graph.chain_length = 0;
        graph.has_ended = false;
    }
    Tensor* op = const_cast<Tensor*>(planned);
    if (op->extra == &skipped) skip(op, false);  // llama.cpp reuses graphs
    op->extra = nullptr;
    if (!(op->flags & ggml::kComputeFlag)) return;
    if (states::absorbs(op)) {
        graph.chain_length = 0;  // a later operation may hand it back to ggml
        return;
    }

    if (deferred::is_read_by(op)) {  // it stays with ggml, and `compute` settles the cache first
        graph.chain_length = 0;
        return;
    }

    ggml::Compute* by_ggml = operation ? nullptr : ggml::row_operation(op->op);
    const bool is_small = operation ? operation->leader_floats(op) <= kMostLeaderFloats
                                    : by_ggml && floats_in(op) <= kMostLeaderFloats;
    const bool can_join = is_small && graph.chain_length > 0 && graph.chain_length < kLongestChain;
    if (!operation && !can_join) {
        graph.chain_length = 0;
        return;
    }
    Step* last = can_join ? &graph.steps.back() : nullptr;
    const uint32_t number = graph.steps.size() + 1;
    const sequences::Runs* runs = operation == &kAttention ? &sequences::of(op) : nullptr;
    const states::Places* places = operation == &kDeltaNet ? &states::of(op) : nullptr;
    graph.steps.push_back(
        {op, operation, weights, runs, places, by_ggml, &*graph.progress, number, is_small});
    if (last) {
        last->next = &graph.steps.back();
        skip(op, true);
        graph.chain_length++;
    } else {
        op->extra = &graph.steps.back();
        graph.chain_length = is_small;
    }
}

bool compute(const Tensor* op, const ggml::Thread& thread) {
    if (thread.index == 0) end_graph();  // that is the thread that planned it
    if (!op->extra && deferred::is_read_by(op)) deferred::settle(op, thread);
    for (auto* step = static_cast<const Step*>(op->extra); step; step = step->next) {
        if (step->operation) {
            Team team(thread, *step->progress, step->number, step->is_led);
            const bool packed = step->weights && step->weights->packed;
            step->operation->compute(step->op, team, {packed, step->runs, step->places});
        } else if (thread.index == 0) {
            ggml::Thread alone = thread;
            alone.count = 1;
            step->by_ggml(&alone, step->op);
        }
    }
    return op->extra;
}

void end_graph() {
    current.has_ended = true;
}

}  // namespace chains
