// Attaching the kernels to ggml's CPU backend, and the functions that Python calls.
//
// ggml plans each graph on the calling thread. Each operation is claimed or left to ggml at that
// point, so one process can run some models on these kernels and others on ggml's.
#include <algorithm>
#include <atomic>
#include <string_view>
#include <utility>

#include "chains.h"
#include "deferred.h"
#include "kernels.h"
#include "operations.h"
#include "pages.h"
#include "weights.h"

namespace {

using ggml::Tensor;

thread_local bool enabled_here = false, adopts_here = false, defers_here = false;
std::atomic<bool> enabled_everywhere{false};
thread_local const char* first_uncovered = nullptr;

bool enabled() {
    return enabled_here || enabled_everywhere;
}

enum class Kind : uint8_t { kUnknown, kProduct, kEmbedding, kAttention, kView, kByRow, kOther };

// The kernels that read no packed weights. The first that covers an operation takes it.
constexpr std::pair<std::string_view, const Operation*> kUnpacked[] = {
    {"FLASH_ATTN_EXT", &kEncoderAttention},
    {"FLASH_ATTN_EXT", &kAttention},
    {"GATED_DELTA_NET", &kDeltaNet},
    {"CONCAT", &kJoinHistory},
    {"SET_ROWS", &kKeepHistory},
    {"SSM_CONV", &kConvolution},
    {"ADD", &kAdd},
    {"ADD_ID", &kAdd},
    {"MUL", &kMultiply},
    {"RMS_NORM", &kNorm},
    {"ARGSORT", &kRanking},
    {"UNARY", &kGelu},
    {"PAD", &kPadding},
    {"CPY", &kCast},
    {"UNARY", &kSoftCap},
};

// ggml computes these one row at a time, so results don't depend on the row or thread count.
constexpr std::string_view kByRow[] = {
    "ADD",      "ADD_ID",  "SUB",      "MUL",      "DIV",      "SCALE",   "CLAMP",
    "SQR",      "SQRT",    "NORM",     "GLU",      "RMS_NORM", "UNARY",   "ROPE",
    "CPY",      "DUP",     "CONT",     "REPEAT",   "CONCAT",   "FILL",    "TOP_K",
    "SUM_ROWS", "ARGSORT", "SOFT_MAX", "SET_ROWS", "ARANGE",   "L2_NORM", "PAD",
};
// And these one token at a time, from the state that the token before has left.
constexpr std::string_view kByToken[] = {"SSM_CONV", "SSM_SCAN", "GATED_DELTA_NET"};
constexpr std::string_view kViews[] = {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"};

Kind kind_named(std::string_view name) {
    if (name == "MUL_MAT" || name == "MUL_MAT_ID") return Kind::kProduct;
    if (name == "GET_ROWS") return Kind::kEmbedding;
    if (name == "FLASH_ATTN_EXT") return Kind::kAttention;
    if (std::count(std::begin(kViews), std::end(kViews), name)) return Kind::kView;
    if (std::count(std::begin(kByToken), std::end(kByToken), name)) return Kind::kByRow;
    return std::count(std::begin(kByRow), std::end(kByRow), name) ? Kind::kByRow : Kind::kOther;
}

Kind kind_of(const Tensor* op) {
    static std::atomic<Kind> known[256];
    std::atomic<Kind>& kind = known[op->op % 256];
    if (kind == Kind::kUnknown) kind = kind_named(ggml::call.op_name(op->op));
    return kind;
}

const Operation* unpacked_operation_for(const Tensor* op) {
    const std::string_view name = ggml::call.op_name(op->op);
    for (const auto& [known, operation] : kUnpacked) {
        if (name == known && operation->covers(op)) return operation;
    }
    return nullptr;
}

// The kernel that reads this operation's weights, or null. Their buffer isn't checked.
const Operation* packed_operation_for(const Tensor* op) {
    const Kind kind = kind_of(op);
    if (kind != Kind::kProduct && kind != Kind::kEmbedding) return nullptr;
    const Operation* operation = kind == Kind::kProduct ? &kProduct : &kEmbedding;
    return weights::packable(op->src[0]) && operation->covers(op) ? operation : nullptr;
}

// Whether ggml's own implementation of this operation is batch-invariant.
bool invariant_in_ggml(const Tensor* op) {
    constexpr int32_t kHadamard = 1;  // marks a per-row rotation, used for a quantized KV cache
    const Kind kind = kind_of(op);
    if (kind == Kind::kProduct) return op->op_params[1] == kHadamard;
    return kind != Kind::kAttention && kind != Kind::kOther;
}

class Kernels final : public ggml::Extension, public ggml::Traits {
  public:
    // llama.cpp's loader calls this with an empty buffer, to choose a buffer type for a tensor. The
    // scheduler calls it for loaded weights, on which any operation works, if need be after
    // unpacking.
    bool supports_op(void*, const Tensor* op) override {
        for (const Tensor* source : op->src) {
            if (source && weights::is_ours(source->buffer)) return true;
        }
        return enabled() && packed_operation_for(op);
    }

    ggml::Traits* traits(const Tensor*) override { return this; }

    bool work_size(int threads, const Tensor* op, size_t& size) override {
        if (kind_of(op) == Kind::kView || op->elements() == 0) return false;
        const Operation* operation = packed_operation_for(op);
        const weights::State* weights = nullptr;
        if (operation && weights::is_ours(op->src[0]->buffer)) {
            weights = weights::pack(op->src[0]);
        } else {
            operation = enabled() ? unpacked_operation_for(op) : nullptr;
        }
        for (size_t i = weights ? 1 : 0; i < std::size(op->src); i++) {
            if (op->src[i]) weights::keep_plain(op->src[i]);
        }
        if (enabled() && ggml::is(op, "RMS_NORM")) {
            // ggml would fuse it with the product after it, and call the kernel of neither.
            const_cast<Tensor*>(op)->flags |= ggml::kOutputFlag;
        }
        chains::plan(op, threads, operation, weights);
        if (operation) {
            size = operation->work_size(op, threads);
        } else if (!first_uncovered && !invariant_in_ggml(op)) {
            first_uncovered = ggml::call.op_name(op->op);
        }
        return operation;
    }

    bool compute(ggml::Thread* thread, Tensor* op) override {
        return kind_of(op) != Kind::kView && chains::compute(op, *thread);
    }
};

ggml::Buffer* (*ggml_allocate)(ggml::BufferType*, size_t);

// Replaces ggml's CPU allocator, which also allocates the KV cache and an RPC worker's tensors.
ggml::Buffer* allocate_plain(ggml::BufferType* type, size_t size) {
    ggml::Buffer* buffer = ggml_allocate(type, size);
    if (buffer && enabled()) {
        ask_for_huge_pages(buffer->base(buffer), size);
        touch_pages(buffer->base(buffer), size);
    }
    if (buffer && defers_here) deferred::adopt(buffer);
    if (buffer && (adopts_here || enabled_everywhere)) weights::adopt(buffer, false);
    return buffer;
}

ggml::Buffer* allocate_weights(ggml::BufferType* type, size_t size) {
    ggml::Buffer* buffer = ggml_allocate(ggml::call.cpu_buffer_type(), size);
    if (!buffer) return nullptr;
    ask_for_huge_pages(buffer->base(buffer), size);
    buffer->type = type;
    weights::adopt(buffer, true);
    return buffer;
}

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

// Call once, before any model loads. Returns null, or the name of the part of ggml that differs.
EXPORT const char* draftdeck_install(void* llama_library) {
    if (const char* mismatch = ggml::connect(llama_library)) return mismatch;
    if (const char* missing = sequences::connect(llama_library)) return missing;
    ggml_allocate = std::exchange(ggml::call.cpu_buffer_type()->allocate, allocate_plain);
    static ggml::BufferType type;
    type.name = [](ggml::BufferType*) { return "CPU_STRIPS"; };
    type.allocate = allocate_weights;
    type.alignment = [](ggml::BufferType*) -> size_t { return 64; };
    type.device = ggml::call.device_by_type(0);
    type.context = static_cast<ggml::Extension*>(new Kernels);
    auto& types = ggml::call.extra_buffer_types();
    types.insert(types.begin(), &type);  // the loader takes the first that accepts a tensor
    return nullptr;
}

// Sets whether this thread's loads and forward passes use the kernels.
EXPORT void draftdeck_enable(bool enable) {
    enabled_here = enable;
    adopts_here = defers_here = false;
    sequences::set_memory(nullptr);
    first_uncovered = nullptr;
    chains::end_graph();  // a cancelled pass may have computed nothing
}

// After `draftdeck_enable`, for a pass over a KV cache that several sequences share.
EXPORT void draftdeck_follow_positions(void* llama_memory) {
    sequences::set_memory(llama_memory);
}

// After `draftdeck_enable`, for a loader that puts weights in a plain buffer, as libmtmd's does.
EXPORT void draftdeck_adopt_plain_buffers() {
    adopts_here = true;
}

// After `draftdeck_enable`, for a context that is made with no other device than the CPU.
EXPORT void draftdeck_defer_snapshots() {
    defers_here = true;
}

// The first operation since `draftdeck_enable` that may not be batch-invariant, or null.
EXPORT const char* draftdeck_uncovered() {
    return !first_uncovered && sequences::missed_positions() ? "FLASH_ATTN_EXT" : first_uncovered;
}

EXPORT bool draftdeck_covers(ggml::Type type) {
    return kernel_for(type);
}

EXPORT int64_t draftdeck_multiply_in_registers(int64_t rounds) {
    return multiply_in_registers(rounds);
}

// Enables the kernels on all threads, for an RPC worker, whose graphs come from a client.
EXPORT void draftdeck_enable_everywhere() {
    enabled_everywhere = true;
}
