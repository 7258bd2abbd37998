// Getting a large allocation's pages from the system.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

// Asks for huge pages, since attention reads a little from each of very many small ones. Then takes
// the first-touch faults on several threads: in a virtual machine they are most of a load's time.
inline void prepare_pages(void* memory, size_t size) {
    constexpr size_t kPage = 4 << 10, kHugePage = 2 << 20;
    constexpr unsigned kMostThreads = 4;
    if (!std::align(kHugePage, 2 * kHugePage, memory, size)) return;
    const size_t count = size / kHugePage;
#ifdef MADV_HUGEPAGE
    madvise(memory, count * kHugePage, MADV_HUGEPAGE);
#endif
    std::atomic<size_t> taken{0};
    auto touch = [&] {
        for (size_t index; (index = taken++) < count;) {
            volatile char* huge_page = static_cast<char*>(memory) + index * kHugePage;
            for (size_t at = 0; at < kHugePage; at += kPage) huge_page[at] = 0;
        }
    };
    std::vector<std::thread> helpers;
    try {
        const unsigned threads = std::min(std::thread::hardware_concurrency(), kMostThreads);
        while (helpers.size() + 1 < threads) helpers.emplace_back(touch);
    } catch (const std::system_error&) {  // this thread can do it all
    }
    touch();
    for (std::thread& helper : helpers) helper.join();
}
