#include "states.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "chains.h"
#include "deferred.h"

namespace states {
namespace {

using ggml::Tensor;

thread_local std::vector<const Tensor*> planned;
thread_local std::deque<Places> nets;

int64_t sequences_of(const Tensor* net) {
    return net->src[5]->ne[3];
}

size_t state_bytes(const Tensor* net) {
    return net->src[5]->nb[3];
}

// The output has the tokens' values, and then the states.
uint8_t* output_states(const Tensor* net) {
    return net->data + net->src[2]->elements() * sizeof(float);
}

// Whether any byte of `tensor` lies in `whole`, from `first` on.
bool reaches(const Tensor* tensor, const Tensor* whole, const uint8_t* first) {
    return tensor && tensor->whole() == whole && tensor->data + ggml::call.bytes(tensor) > first;
}

bool reads(const Tensor* op, const Tensor* whole, const uint8_t* first) {
    return std::any_of(std::begin(op->src), std::end(op->src),
                       [&](const Tensor* source) { return reaches(source, whole, first); });
}

// Whether `tensor` is whole states, in the cells of a cache that outlives the graph.
bool is_in_cache(const Tensor* tensor, const Tensor* net) {
    const size_t bytes = state_bytes(net);
    return tensor->has_float_rows() && is(tensor->whole(), "NONE") &&
           tensor->ne[0] * sizeof(float) == bytes && tensor->view_offs % bytes == 0 &&
           tensor->nb[1] % bytes == 0 && tensor->nb[2] % bytes == 0 && tensor->ne[3] == 1;
}

// The operation that gathers this net's states and no others, if it can be skipped.
const Tensor* gather_for(const Tensor* net) {
    const Tensor *states = net->src[5], *gather = states->whole();
    if (!is(gather, "GET_ROWS") || gather->elements() != states->elements()) return nullptr;
    const Tensor *cache = gather->src[0], *cells = gather->src[1];
    // The cells are read while planning, so they must be an input of the graph.
    if (!is_in_cache(cache, net) || !is(cells->whole(), "NONE") || cells->rows() != 1 ||
        cells->nb[0] != sizeof(int32_t)) {
        return nullptr;
    }
    const auto is_gathered = [&](const Tensor* source) { return source->whole() == gather; };
    if (std::any_of(net->src, net->src + 5, is_gathered)) return nullptr;
    for (auto op = planned.rbegin() + 1; op != planned.rend(); ++op) {
        if (*op == gather) return chains::is_left_to_ggml(gather) ? gather : nullptr;
        if ((*op)->whole() == cache->whole() || reads(*op, gather, gather->data)) break;
    }
    return nullptr;
}

// Whether `op` copies all the states that `net` writes to a cache.
bool is_store(const Tensor* op, const Tensor* net) {
    const Tensor* from = op->src[0];
    const int64_t snapshots = std::min<int64_t>(net->src[2]->ne[2], net->op_params[0]);
    return is(op, "CPY") && from->whole() == net && from->data == output_states(net) &&
           ggml::call.is_contiguous(from) && is_in_cache(op, net) &&
           op->ne[1] == sequences_of(net) && op->ne[2] == snapshots;
}

}  // namespace

const float* Places::before(int64_t sequence) const {
    return reinterpret_cast<const float*>(gather ? gather->src[0]->row(cells[sequence])
                                                 : op->src[5]->row(0, 0, sequence));
}

float* Places::after(int64_t sequence, int64_t back) const {
    return reinterpret_cast<float*>(
        store ? store->row(sequence, back)
              : output_states(op) + (back * sequences_of(op) + sequence) * state_bytes(op));
}

bool absorbs(const Tensor* op) {
    const Tensor* previous = planned.empty() ? nullptr : planned.back();
    planned.push_back(op);
    if (!nets.empty() && nets.back().op == previous && is_store(op, previous)) {
        chains::skip(nets.back().store = op, true);
        nets.back().defers = deferred::begin(op);
        return true;
    }
    for (const Tensor* source : op->src) {
        if (!source) continue;
        for (Places& net : nets) {
            if (source->whole() == net.gather) {
                chains::skip(std::exchange(net.gather, nullptr), false);
            } else if (net.store && reaches(source, net.op, output_states(net.op))) {
                chains::skip(std::exchange(net.store, nullptr), false);
                net.defers = false;
            }
        }
    }
    return false;
}

const Places& of(const Tensor* op) {
    Places& places = nets.emplace_back(op);
    if (const Tensor* gather = gather_for(op)) {
        const auto* first = reinterpret_cast<const int32_t*>(gather->src[1]->data);
        places.cells.assign(first, first + sequences_of(op));
        const auto exists = [&](int32_t cell) { return 0 <= cell && cell < gather->src[0]->ne[1]; };
        if (std::all_of(places.cells.begin(), places.cells.end(), exists)) {
            chains::skip(places.gather = gather, true);
        }
    }
    return places;
}

void forget() {
    planned.clear();
    nets.clear();
}

}  // namespace states
