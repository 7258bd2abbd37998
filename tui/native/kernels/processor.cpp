// The only file that is compiled without AVX2. Nothing else may be called unless this says yes.
#include <cpuid.h>

extern "C" __attribute__((visibility("default"))) bool draftdeck_processor_fits() {
    unsigned eax, ebx, ecx, edx;
    const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
