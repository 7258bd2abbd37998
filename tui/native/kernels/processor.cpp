// The only file compiled without AVX2. Call nothing else unless this function returns true.
#include <cpuid.h>

extern "C" __attribute__((visibility("default"))) bool draftdeck_processor_fits() {
#ifdef LIBRARY_USES_AVX512
    // VBMI2 is required only to exclude older Xeons, which lower their clock for AVX-512.
    if (!(__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni") &&
          __builtin_cpu_supports("avx512vbmi2"))) {
        return false;
    }
#endif
    unsigned eax, ebx, ecx, edx;
#ifdef LIBRARY_USES_AVX_VNNI
    if (!(__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI))) return false;
#endif
    const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
