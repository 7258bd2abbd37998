#include "weights.h"

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <string_view>

#include "kernels.h"
#include "pages.h"

namespace weights {
namespace {

using ggml::Buffer;
using ggml::Tensor;

// Keyed by data address, since an RPC worker receives new tensor structs with each graph.
struct Registry {
    std::mutex lock;
    std::map<const uint8_t*, State> states;
};

Registry& registry() {
    static Registry* kept = new Registry;  // a model may be freed while the process exits
    return *kept;
}

State& state_of(const Tensor* tensor) {
    std::lock_guard<std::mutex> guard(registry().lock);
    return registry().states[tensor->data];
}

// Calls `visit(at, rows)` for each strip's rows, and for the rows that a matrix has left over.
template <class Visit>
void each_strip(const Tensor* tensor, Visit visit) {
    for (int64_t matrix = 0; matrix < tensor->ne[2]; matrix++) {
        for (int64_t row = 0; row < tensor->ne[1]; row += kStripRows) {
            visit(matrix * tensor->nb[2] + row * tensor->nb[1],
                  std::min<int64_t>(kStripRows, tensor->ne[1] - row));
        }
    }
}

// Rewrites each whole strip with `convert(from, to)`.
template <class Convert>
void convert_in_place(const Tensor* tensor, Convert convert) {
    std::vector<uint8_t> copy(kStripRows * tensor->nb[1]);
    each_strip(tensor, [&](size_t at, int rows) {
        if (rows < kStripRows) return;
        std::memcpy(copy.data(), tensor->data + at, copy.size());
        convert(copy.data(), tensor->data + at);
    });
}

void unpack(const Tensor* tensor) {
    State& state = state_of(tensor);
    if (!state.packed) return;
    const Layout& layout = kernel_for(tensor->type)->layout;
    convert_in_place(tensor, [&](const uint8_t* strip, uint8_t* rows) {
        for (int lane = 0; lane < kStripRows; lane++) {
            unpack_row(layout, strip, lane, tensor->nb[1], rows + lane * tensor->nb[1]);
        }
    });
    state.packed = false;
}

void set_plain(Buffer*, Tensor* tensor, const void* data, size_t offset, size_t size) {
    if (packable(tensor->whole())) unpack(tensor->whole());
    std::memcpy(tensor->data + offset, data, size);
}

void set_packed(Buffer* buffer, Tensor* tensor, const void* data, size_t offset, size_t size) {
    if (!packable(tensor) || size != tensor->nb[3] || state_of(tensor).keep_plain) {
        return set_plain(buffer, tensor, data, offset, size);
    }
    // Pages are touched here and not at allocation: the loader holds a temporary copy of each
    // tensor, and relies on the rest of the buffer not being resident yet.
    touch_pages(tensor->data, size);
    const Layout& layout = kernel_for(tensor->type)->layout;
    each_strip(tensor, [&](size_t at, int rows) {
        const uint8_t* from = static_cast<const uint8_t*>(data) + at;
        if (rows == kStripRows) {
            pack_rows(layout, from, rows, tensor->nb[1], tensor->data + at);
        } else {
            std::memcpy(tensor->data + at, from, rows * tensor->nb[1]);
        }
    });
    state_of(tensor).packed = true;
}

void get_plain(Buffer*, const Tensor* tensor, void* data, size_t offset, size_t size) {
    if (packable(tensor->whole())) unpack(tensor->whole());
    std::memcpy(data, tensor->data + offset, size);
}

std::atomic<void (*)(Buffer*)> ggml_free;

void release(Buffer* buffer) {
    const auto* start = static_cast<const uint8_t*>(buffer->base(buffer));
    {
        std::lock_guard<std::mutex> guard(registry().lock);
        auto& states = registry().states;
        states.erase(states.lower_bound(start), states.lower_bound(start + buffer->size));
    }
    ggml_free.load()(buffer);
}

}  // namespace

void adopt(Buffer* buffer, bool pack_on_arrival) {
    ggml_free = buffer->free;
    buffer->free = release;
    buffer->set_tensor = pack_on_arrival ? set_packed : set_plain;
    buffer->get_tensor = get_plain;
    buffer->copy_tensor = nullptr;
}

bool packable(const Tensor* tensor) {
    constexpr std::string_view kEnding = ".weight";
    const std::string_view name = tensor->name;
    const Kernel* kernel = kernel_for(tensor->type);
    return kernel && !tensor->view_src && name.size() >= kEnding.size() &&
           name.substr(name.size() - kEnding.size()) == kEnding && tensor->ne[3] == 1 &&
           tensor->nb[1] == kernel->layout.row_bytes(tensor->ne[0]) &&
           tensor->nb[2] == tensor->nb[1] * tensor->ne[1];
}

bool is_ours(const Buffer* buffer) {
    return buffer && buffer->free == release;
}

const State* pack(const Tensor* tensor) {
    State& state = state_of(tensor);
    if (!state.packed && !state.keep_plain) {
        const Layout& layout = kernel_for(tensor->type)->layout;
        convert_in_place(tensor, [&](const uint8_t* rows, uint8_t* strip) {
            pack_rows(layout, rows, kStripRows, tensor->nb[1], strip);
        });
        state.packed = true;
    }
    return &state;
}

void keep_plain(const Tensor* tensor) {
    if (is_ours(tensor->whole()->buffer) && packable(tensor->whole())) {
        unpack(tensor->whole());
        state_of(tensor->whole()).keep_plain = true;
    }
}

}  // namespace weights
