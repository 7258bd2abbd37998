// The parts of ggml that the kernels use. No wheel ships ggml's internal headers, so the layouts
// are declared here, and `connect` checks them against the loaded library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace ggml {

// GGUF files store these numbers, so they never change.
enum class Type : int32_t {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q5_0 = 6,
    Q8_0 = 8,
    Q2_K = 10,
    Q3_K = 11,
    Q4_K = 12,
    Q5_K = 13,
    Q6_K = 14,
    IQ4_NL = 20,
    IQ4_XS = 23,
    I32 = 26,
    BF16 = 30,
    MXFP4 = 39,
};

struct Buffer;
struct BufferType;

struct Tensor {
    Type type;
    Buffer* buffer;
    int64_t ne[4];  // elements along each axis, the contiguous one first
    size_t nb[4];   // bytes from one element to the next along each axis
    int32_t op;     // ggml renumbers these, so they are told apart by name
    int32_t op_params[16];
    int32_t flags;
    Tensor* src[10];
    Tensor* view_src;
    size_t view_offs;
    uint8_t* data;
    char name[64];
    void* extra;  // reserved for the backend
    char padding[8];

    uint8_t* row(int64_t i1, int64_t i2 = 0, int64_t i3 = 0) const {
        return data + i1 * nb[1] + i2 * nb[2] + i3 * nb[3];
    }
    int64_t rows() const { return ne[1] * ne[2] * ne[3]; }
    int64_t elements() const { return ne[0] * rows(); }
    bool has_float_rows() const { return type == Type::F32 && nb[0] == sizeof(float); }
    const Tensor* whole() const { return view_src ? view_src : this; }
};

// In a tensor's flags. ggml skips an operation without it, and the barrier after that.
constexpr int32_t kComputeFlag = 16;
// ggml fuses no later operation with one that has this.
constexpr int32_t kOutputFlag = 2;

struct Buffer {
    void (*free)(Buffer*);
    void* (*base)(Buffer*);
    void* init_and_memset[2];
    void (*set_tensor)(Buffer*, Tensor*, const void* data, size_t offset, size_t size);
    void (*get_tensor)(Buffer*, const Tensor*, void* data, size_t offset, size_t size);
    void* copy_2d[2];
    void* copy_tensor;
    void* clear_and_reset[2];
    void* copy_many[3];
    BufferType* type;
    void* context;
    size_t size;
};

struct BufferType {
    const char* (*name)(BufferType*);
    Buffer* (*allocate)(BufferType*, size_t size);
    void* allocate_many;
    size_t (*alignment)(BufferType*);
    void* optional[4];
    void* device;
    void* context;
};

// One of the threads that compute an operation together.
struct Thread {
    int index, count;
    size_t work_size;
    uint8_t* work;  // shared by all threads
    void* pool;
    bool use_reference;
};

using Compute = void(const Thread* thread, Tensor* op);

// ggml calls this for each operation of a graph: once to plan it, and then on every thread to
// compute it. Returning false leaves the operation to ggml.
class Traits {
  public:
    virtual ~Traits() = default;
    virtual bool work_size(int threads, const Tensor* op, size_t& size) = 0;
    virtual bool compute(Thread* thread, Tensor* op) = 0;
};

// The context of an extra buffer type.
class Extension {
  public:
    virtual ~Extension() = default;
    virtual bool supports_op(void* device, const Tensor* op) = 0;
    virtual Traits* traits(const Tensor* op) = 0;
};

struct TypeTraits {
    const char* name;
    int64_t block_size, interleave;
    size_t block_bytes;
    bool quantized;
    void (*to_float)(const void* from, float* to, int64_t count);
};

struct Functions {
    std::vector<BufferType*>& (*extra_buffer_types)();
    BufferType* (*cpu_buffer_type)();
    void* (*device_by_type)(int type);
    void (*barrier)(void* pool);
    const char* (*op_name)(int32_t op);
    const char* (*op_description)(const Tensor*);  // for UNARY, the name of its function
    const TypeTraits* (*type_traits)(Type);
    bool (*is_contiguous)(const Tensor*);
    size_t (*bytes)(const Tensor*);
    int (*has_avx512)();
};
extern Functions call;

inline bool is(const Tensor* op, std::string_view name) {
    return name == call.op_name(op->op);
}

// ggml's own code for a common operation that has no barrier inside, or null for any other.
Compute* row_operation(int32_t op);

// Fills `call` from a dlopen handle. Returns null, or the name of what doesn't match.
const char* connect(void* library);

}  // namespace ggml
