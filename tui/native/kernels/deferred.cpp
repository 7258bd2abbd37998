#include "deferred.h"

#include <algorithm>
#include <array>
#include <random>

namespace deferred {
namespace {

using ggml::Tensor;

constexpr size_t kHeadBytes = kSize * kSize * sizeof(float);

char watched;  // a watched cache has this address in `extra`

const auto& own_mark() {
    static const auto mark = [] {
        std::random_device source;
        std::uniform_int_distribution<uint64_t> any;
        return std::array{any(source), any(source)};
    }();
    return mark;
}

bool is_record(const void* head) {
    return std::memcmp(head, own_mark().data(), sizeof(Record::mark)) == 0;
}

size_t record_bytes(int updates) {
    return offsetof(Record, updates) + updates * sizeof(Update);
}

bool is_watched(const Tensor* tensor) {
    return tensor && tensor->whole()->extra == &watched;
}

// Settles every `step`-th head, of those in this range of the cache's bytes.
void settle_heads(const Tensor* cache, size_t from, size_t to, int step) {
    Record record;
    for (size_t at = from / kHeadBytes * kHeadBytes; at < to; at += step * kHeadBytes) {
        float* head = reinterpret_cast<float*>(cache->data + at);
        record.read(head);
        if (record.count) record.replay(0, kSize, head);
    }
}

void get_settled(ggml::Buffer*, const Tensor* tensor, void* data, size_t offset, size_t size) {
    if (is_watched(tensor)) {
        const size_t from = tensor->data + offset - tensor->whole()->data;
        settle_heads(tensor->whole(), from, from + size, 1);
    }
    std::memcpy(data, tensor->data + offset, size);
}

}  // namespace

void Record::read(const float* head) {
    start = head, count = 0;
    if (!is_record(head)) return;
    std::memcpy(this, head, record_bytes(0));
    std::memcpy(this, head, record_bytes(count));
}

void Record::write(float* head, int some) const {
    auto* bytes = reinterpret_cast<uint8_t*>(head);
    std::memcpy(bytes, this, record_bytes(some));
    std::memcpy(bytes + offsetof(Record, mark), own_mark().data(), sizeof mark);
    std::memcpy(bytes + offsetof(Record, count), &some, sizeof count);
}

void Record::replay(int first_row, int rows, float* to) const {
    constexpr int kLanes = sizeof(RowFloats) / sizeof(float), kParts = 8;
    for (int row = first_row; row < first_row + rows; row++, to += kSize) {
        for (int at = 0; at < kSize; at += kParts * kLanes) {
            RowFloats parts[kParts];
            UNROLL for (int i = 0; i < kParts; i++) {
                parts[i] = MM(loadu_ps)(start + row * kSize + at + i * kLanes);
            }
            for (const Update* update = updates; update < updates + count; update++) {
                const RowFloats decay = MM(set1_ps)(update->decay);
                const RowFloats delta = MM(set1_ps)(update->deltas[row]);
                UNROLL for (int i = 0; i < kParts; i++) {
                    parts[i] = update->applied_to(parts[i], decay, delta, at + i * kLanes);
                }
            }
            UNROLL for (int i = 0; i < kParts; i++) MM(storeu_ps)(to + at + i * kLanes, parts[i]);
        }
    }
}

void adopt(ggml::Buffer* buffer) {
    buffer->get_tensor = get_settled;
    buffer->copy_tensor = nullptr;
}

bool begin(const Tensor* cache) {
    Tensor* whole = const_cast<Tensor*>(cache->whole());
    if (whole->buffer && whole->buffer->get_tensor == get_settled) whole->extra = &watched;
    return is_watched(cache);
}

bool is_read_by(const Tensor* op) {
    return std::any_of(std::begin(op->src), std::end(op->src), is_watched);
}

void settle(const Tensor* op, const ggml::Thread& thread) {
    for (const Tensor* source : op->src) {
        if (!is_watched(source)) continue;
        const Tensor* cache = source->whole();
        settle_heads(cache, thread.index * kHeadBytes, ggml::call.bytes(cache), thread.count);
    }
    ggml::call.barrier(thread.pool);
}

}  // namespace deferred
