#include "ggml.h"

#include <dlfcn.h>

#include <cstring>
#include <optional>
#include <string_view>

namespace ggml {

Functions call;

namespace {

struct RowOperation {
    std::string_view name;
    const char* symbol;
    Compute* compute = nullptr;
};

RowOperation row_operations[] = {
    {"ADD", "ggml_compute_forward_add"},           {"ADD_ID", "ggml_compute_forward_add_id"},
    {"ARANGE", "ggml_compute_forward_arange"},     {"ARGSORT", "ggml_compute_forward_argsort"},
    {"CLAMP", "ggml_compute_forward_clamp"},       {"CONT", "ggml_compute_forward_cont"},
    {"CPY", "ggml_compute_forward_cpy"},           {"DIV", "ggml_compute_forward_div"},
    {"GET_ROWS", "ggml_compute_forward_get_rows"}, {"GLU", "ggml_compute_forward_glu"},
    {"L2_NORM", "ggml_compute_forward_l2_norm"},   {"MUL", "ggml_compute_forward_mul"},
    {"NORM", "ggml_compute_forward_norm"},         {"RMS_NORM", "ggml_compute_forward_rms_norm"},
    {"ROPE", "ggml_compute_forward_rope"},         {"SCALE", "ggml_compute_forward_scale"},
    {"SET_ROWS", "ggml_compute_forward_set_rows"}, {"SOFT_MAX", "ggml_compute_forward_soft_max"},
    {"SUM_ROWS", "ggml_compute_forward_sum_rows"}, {"UNARY", "ggml_compute_forward_unary"},
};

class Symbols {
  public:
    explicit Symbols(void* library) : library_(library) {}

    template <class Function>
    void find(Function*& function, const char* name) {
        function = reinterpret_cast<Function*>(dlsym(library_, name));
        if (!function) missing = name;
    }

    const char* missing = nullptr;

  private:
    void* library_;
};

// Has ggml create a tensor, and checks that each field is at the offset that ggml.h declares.
const char* check_tensor(Symbols& symbols) {
    struct Arena {
        size_t size;
        void* memory;
        bool no_data;
    };
    void* (*init)(Arena);
    void (*free)(void*);
    Tensor* (*matrix)(void*, Type, int64_t, int64_t);
    Tensor* (*transpose)(void*, Tensor*);
    const char* (*name)(const Tensor*);
    void* (*data)(const Tensor*);
    symbols.find(init, "ggml_init");
    symbols.find(free, "ggml_free");
    symbols.find(matrix, "ggml_new_tensor_2d");
    symbols.find(transpose, "ggml_transpose");
    symbols.find(name, "ggml_get_name");
    symbols.find(data, "ggml_get_data");
    if (symbols.missing) return symbols.missing;

    void* arena = init({1 << 14, nullptr, false});
    Tensor* source = matrix(arena, Type::F16, 3, 5);
    const Tensor* view = transpose(arena, source);
    const bool matches = view->type == Type::F16 && view->ne[0] == 5 && view->nb[0] == 6 &&
                         view->src[0] == source && view->view_src == source &&
                         view->data == data(view) && view->name == name(view) &&
                         source->data == reinterpret_cast<uint8_t*>(source + 1) &&
                         std::strcmp(call.op_name(view->op), "TRANSPOSE") == 0;
    free(arena);
    return matches ? nullptr : "ggml_tensor";
}

const char* check_buffer(Symbols& symbols) {
    Buffer* (*allocate)(BufferType*, size_t);
    void (*free)(Buffer*);
    void* (*device)(BufferType*);
    symbols.find(allocate, "ggml_backend_buft_alloc_buffer");
    symbols.find(free, "ggml_backend_buffer_free");
    symbols.find(device, "ggml_backend_buft_get_device");
    if (symbols.missing) return symbols.missing;

    Buffer* buffer = allocate(call.cpu_buffer_type(), 192);
    const bool matches = buffer && buffer->type == call.cpu_buffer_type() && buffer->size == 192;
    free(buffer);
    if (!matches) return "ggml_backend_buffer";

    // Each slot holds its own address, so the value that ggml returns shows which slot it read.
    void* slots[2 * sizeof(BufferType) / sizeof(void*)];
    for (void*& slot : slots) slot = &slot;
    void* expected = &slots[offsetof(BufferType, device) / sizeof(void*)];
    if (device(reinterpret_cast<BufferType*>(slots)) != expected) return "ggml_backend_buffer_type";
    return nullptr;
}

}  // namespace

Compute* row_operation(int32_t op) {
    static thread_local std::optional<Compute*> found[256];
    std::optional<Compute*>& compute = found[op % 256];
    if (!compute) {
        compute = nullptr;
        for (const RowOperation& known : row_operations) {
            if (known.name == call.op_name(op)) compute = known.compute;
        }
    }
    return *compute;
}

const char* connect(void* library) {
    Symbols symbols(library);
    symbols.find(call.extra_buffer_types, "_Z39ggml_backend_cpu_get_extra_buffer_typesv");
    symbols.find(call.cpu_buffer_type, "ggml_backend_cpu_buffer_type");
    symbols.find(call.device_by_type, "ggml_backend_dev_by_type");
    symbols.find(call.barrier, "ggml_barrier");
    symbols.find(call.op_name, "ggml_op_name");
    symbols.find(call.op_description, "ggml_op_desc");
    symbols.find(call.type_traits, "ggml_get_type_traits");
    symbols.find(call.is_contiguous, "ggml_is_contiguous");
    symbols.find(call.bytes, "ggml_nbytes");
    symbols.find(call.has_avx512, "ggml_cpu_has_avx512");
    for (RowOperation& known : row_operations) symbols.find(known.compute, known.symbol);
    if (const char* mismatch = check_tensor(symbols)) return mismatch;
    if (const char* mismatch = check_buffer(symbols)) return mismatch;
    const TypeTraits* q8_0 = call.type_traits(Type::Q8_0);
    return q8_0->block_size == 32 && q8_0->block_bytes == 34 ? nullptr : "ggml_type_traits";
}

}  // namespace ggml
