// Requesting huge pages for a large allocation, and faulting its pages in.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

constexpr size_t kPage = 4 << 10, kHugePage = 2 << 20;

// With small pages, attention reads a little from each of very many, and loading takes a page fault
// on each.
inline void ask_for_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
    if (std::align(kHugePage, kHugePage, memory, size)) {
        madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
#endif
}

// Takes the first-touch page faults on several threads: in a virtual machine they are most of the
// load time. This overwrites the memory.
inline void touch_pages(void* memory, size_t size) {
    constexpr size_t kMostThreads = 4;
    const size_t parts = size / kHugePage + 1;
    std::atomic<size_t> taken{0};
    auto touch = [&] {
        for (size_t part; (part = taken++) < parts;) {
            const size_t end = std::min(size, (part + 1) * kHugePage);
            for (size_t at = part * kHugePage; at < end; at += kPage) {
                static_cast<volatile char*>(memory)[at] = 0;
            }
        }
    };
    std::vector<std::thread> helpers;
    try {
        const size_t cores = std::thread::hardware_concurrency();
        while (helpers.size() + 1 < std::min({parts, cores, kMostThreads})) {
            helpers.emplace_back(touch);
        }
    } catch (const std::system_error&) {  // if no thread can start, the caller does all the work
    }
    touch();
    for (std::thread& helper : helpers) helper.join();
}
