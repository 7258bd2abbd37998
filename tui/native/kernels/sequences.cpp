#include "sequences.h"

#include <dlfcn.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>
#include <string_view>
#include <tuple>
#include <typeinfo>

namespace sequences {
namespace {

using ggml::Tensor;

constexpr uint16_t kHidden = 0xFC00;  // minus infinity

struct Memory {  // llama_memory_i
    virtual ~Memory() = default;
};

// The first members of llama_kv_cells. `record_of` checks their sizes.
struct CellRecord {
    struct Extra {
        int32_t x, y;  // under M-RoPE, within an image whose tokens share a position
        int32_t token;
    };
    bool has_shift;
    std::set<uint32_t> used;
    std::vector<int32_t> positions;
    std::vector<Extra> extras;
};

struct {
    const CellRecord& (*cells)(const Memory*, int32_t sequence);
    uint32_t (*size)(const Memory*);
    std::vector<uint32_t> (*layers)(const Memory*);
    const Tensor* (*keys)(const Memory*, int32_t layer);
    const Memory* (*full_cache)(const Memory*);
    const Memory* (*window_cache)(const Memory*);
    const Memory* (*hybrid_cache)(const Memory*);
    const Memory* (*hybrid_window_caches)(const Memory*);
} llama;

// The runs of the operations that share a mask, and the reordered copies that they point to.
struct Layout {
    const Tensor *mask, *list;
    Runs runs;
    std::deque<std::vector<int32_t>> lists;
    std::deque<std::vector<uint16_t>> masks;
};

thread_local const Memory* memory = nullptr;
thread_local bool has_missed = false;
thread_local std::deque<Layout> layouts;

// The record of the KV cache that holds these keys. Null for a kind of cache that isn't known.
const CellRecord* record_of(const Tensor* keys) {
    const auto is = [](const Memory* found, std::string_view kind) {
        return typeid(*found).name() == kind;
    };
    const Memory* attention = memory;
    if (is(memory, "19llama_memory_hybrid")) attention = llama.hybrid_cache(memory);
    if (is(memory, "24llama_memory_hybrid_iswa")) attention = llama.hybrid_window_caches(memory);
    std::vector<const Memory*> caches;
    if (is(attention, "14llama_kv_cache")) caches = {attention};
    if (is(attention, "19llama_kv_cache_iswa")) {
        caches = {llama.full_cache(attention), llama.window_cache(attention)};
    }
    for (const Memory* cache : caches) {
        for (const uint32_t layer : llama.layers(cache)) {
            if (llama.keys(cache, layer) != keys->view_src) continue;
            const CellRecord& record = llama.cells(cache, 0);
            const size_t size = llama.size(cache);
            const bool fits = record.positions.size() == size && record.extras.size() == size;
            return fits ? &record : nullptr;
        }
    }
    return nullptr;
}

// A slice of the operation as llama.cpp gives it. Its list of cells is padded with -1.
Run whole_slice(const Tensor* op, int64_t slice) {
    const Tensor *mask = op->src[3], *list = op->src[5];
    Run run{slice, 0, op->ne[2], nullptr, mask->ne[0], 0, nullptr, mask->nb[1]};
    run.mask = mask->row(0, 0, slice % mask->ne[3]);
    if (list) {
        run.cells = reinterpret_cast<const int32_t*>(list->row(slice));
        const auto is_cell = [](int32_t cell) { return cell >= 0; };
        run.columns = std::partition_point(run.cells, run.cells + run.columns, is_cell) - run.cells;
        run.first_position = std::max(run.cells[0], 0);
    }
    return run;
}

// Reorders one slice, which may hold the tokens and cells of several sequences.
class Reordering {
  public:
    Reordering(const Run& slice, const CellRecord& record) : slice_(slice), record_(record) {}

    void add_runs(Layout& layout) {
        if (has_consecutive_positions()) {
            layout.runs.push_back(slice_);
            layout.runs.back().first_position = position(0);
            return;
        }
        order_.resize(slice_.columns);
        std::iota(order_.begin(), order_.end(), 0);
        std::sort(order_.begin(), order_.end(), [&](int a, int b) { return key(a) < key(b); });
        int64_t first = 0;
        for (int64_t token = 1; token <= slice_.tokens; token++) {
            if (token < slice_.tokens && follows(token)) continue;
            add_run(layout, first, token);
            first = token;
        }
    }

  private:
    int32_t cell(int64_t column) const { return slice_.cells ? slice_.cells[column] : column; }
    int32_t position(int64_t column) const { return record_.positions[cell(column)]; }
    std::tuple<int32_t, int32_t, int32_t> key(int64_t column) const {
        const CellRecord::Extra& extra = record_.extras[cell(column)];
        return {position(column), extra.y, extra.x};
    }
    const uint16_t* mask(int64_t token) const {
        return reinterpret_cast<const uint16_t*>(slice_.mask + token * slice_.mask_row_bytes);
    }

    bool has_consecutive_positions() const {
        for (int64_t column = 1; column < slice_.columns; column++) {
            if (position(column) != position(0) + column) return false;
        }
        return slice_.columns > 0 && position(0) >= 0;
    }

    // Whether a token sees the newest cell that the one before sees, as it does in one sequence.
    bool follows(int64_t token) const {
        const auto is_seen = [&](int column) { return mask(token - 1)[column] != kHidden; };
        const auto newest = std::find_if(order_.rbegin(), order_.rend(), is_seen);
        return newest != order_.rend() && mask(token)[*newest] != kHidden;
    }

    void add_run(Layout& layout, int64_t first, int64_t end) const {
        std::vector<uint8_t> is_seen(slice_.columns);
        for (int64_t token = first; token < end; token++) {
            const uint16_t* row = mask(token);
            for (size_t i = 0; i < is_seen.size(); i++) is_seen[i] |= row[i] != kHidden;
        }
        std::vector<int> columns;
        for (const int column : order_) {
            if (is_seen[column]) columns.push_back(column);
        }
        std::vector<int32_t>& cells = layout.lists.emplace_back();
        for (const int column : columns) cells.push_back(cell(column));
        std::vector<uint16_t>& rows = layout.masks.emplace_back();
        rows.reserve((end - first) * columns.size());
        for (int64_t token = first; token < end; token++) {
            for (const int column : columns) rows.push_back(mask(token)[column]);
        }
        layout.runs.push_back({slice_.slice, first, end - first, cells.data(),
                               int64_t(columns.size()), columns.empty() ? 0 : position(columns[0]),
                               reinterpret_cast<const uint8_t*>(rows.data()), 2 * columns.size()});
    }

    const Run slice_;
    const CellRecord& record_;
    std::vector<int> order_;  // the columns, by position
};

// A mask that the graph computes has no values yet when the graph is planned.
bool is_input(const Tensor* tensor) {
    return !tensor->src[0];
}

}  // namespace

const char* connect(void* llama_library) {
    const char* missing = nullptr;
    const auto find = [&](auto& function, const char* name) {
        void* found = dlsym(llama_library, name);
        function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(found);
        if (!found) missing = name;
    };
    find(llama.cells, "_ZNK14llama_kv_cache9get_cellsEi");
    find(llama.size, "_ZNK14llama_kv_cache8get_sizeEv");
    find(llama.layers, "_ZNK14llama_kv_cache13get_layer_idsEv");
    find(llama.keys, "_ZNK14llama_kv_cache13get_k_storageEi");
    find(llama.full_cache, "_ZNK19llama_kv_cache_iswa8get_baseEv");
    find(llama.window_cache, "_ZNK19llama_kv_cache_iswa7get_swaEv");
    find(llama.hybrid_cache, "_ZNK19llama_memory_hybrid12get_mem_attnEv");
    find(llama.hybrid_window_caches, "_ZNK24llama_memory_hybrid_iswa12get_mem_attnEv");
    return missing;
}

void set_memory(void* llama_memory) {
    memory = static_cast<const Memory*>(llama_memory);
    has_missed = false;
}

const Runs& of(const Tensor* op) {
    const Tensor *mask = op->src[3], *list = op->src[5];
    for (const Layout& known : layouts) {
        if (known.mask == mask && known.list == list) return known.runs;
    }
    Layout& layout = layouts.emplace_back(Layout{mask, list, {}, {}, {}});
    const CellRecord* record = memory && is_input(mask) ? record_of(op->src[1]) : nullptr;
    has_missed |= memory && !record;
    for (int64_t slice = 0; slice < op->ne[3]; slice++) {
        if (record) {
            Reordering(whole_slice(op, slice), *record).add_runs(layout);
        } else {
            layout.runs.push_back(whole_slice(op, slice));
        }
    }
    return layout.runs;
}

bool missed_positions() {
    return has_missed;
}

void forget() {
    layouts.clear();
}

}  // namespace sequences
