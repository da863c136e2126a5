// libcuckoo under the load of the index experiment: cuckoo KEYS LOOKUPS CORE...
// It prints the elapsed and the processor seconds of the inserts, and then those of the lookups.

#include <libcuckoo/cuckoohash_map.hh>
#include <sched.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

namespace {

// The same function as in index.rs. Its results are random enough to need no further hash.
uint64_t scramble(uint64_t number) {
    number = (number + 1) * 0x9e3779b97f4a7c15;
    number = (number ^ number >> 32) * 0xd6e8feb86659fd93;
    return number ^ number >> 32;
}

void require(bool holds, const char *failure) {
    if (!holds) {
        std::fprintf(stderr, "%s\n", failure);
        std::_Exit(1);
    }
}

template <typename Step> void timed(const std::vector<int> &cores, uint64_t count, Step step) {
    const auto start = std::chrono::steady_clock::now();
    const std::clock_t cpu = std::clock();
    std::vector<std::thread> threads;
    for (size_t part = 0; part < cores.size(); part++) {
        threads.emplace_back([&, part] {
            cpu_set_t set;
            CPU_ZERO(&set);
            CPU_SET(cores[part], &set);
            require(sched_setaffinity(0, sizeof set, &set) == 0, "cannot pin a thread");
            const uint64_t end = count * (part + 1) / cores.size();
            for (uint64_t number = count * part / cores.size(); number < end; number++) {
                step(number);
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("%f %f\n", elapsed.count(), static_cast<double>(std::clock() - cpu) / CLOCKS_PER_SEC);
}

} // namespace

int main(int count, char **arguments) {
    require(count > 3, "usage: cuckoo KEYS LOOKUPS CORE...");
    const uint64_t keys = std::stoull(arguments[1]), lookups = std::stoull(arguments[2]);
    std::vector<int> cores;
    for (int place = 3; place < count; place++) {
        cores.push_back(std::stoi(arguments[place]));
    }
    libcuckoo::cuckoohash_map<uint64_t, uint64_t> map(keys + keys / 4);
    timed(cores, keys, [&](uint64_t number) { map.insert(scramble(number), number + 1); });
    timed(cores, lookups, [&](uint64_t draw) {
        const uint64_t number = static_cast<unsigned __int128>(scramble(~draw)) * keys >> 64;
        uint64_t payload = 0;
        require(map.find(scramble(number), payload) && payload == number + 1, "a key is lost");
    });
}
