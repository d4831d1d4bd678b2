#include "parallax/prefetch/inbox.hpp"

#include <bit>
#include <ctime>
#include <filesystem>

#include "parallax/common/files.hpp"

namespace brolga::parallax::prefetch {

using namespace std::chrono_literals;

namespace {

constexpr const char* failure_mark = "/no-broadcast";
constexpr time_t failure_seconds = 3600;

}  // namespace

void empty_inbox(const std::string& inbox) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(inbox, error), end; !error && entry != end;
         entry.increment(error)) {
        unlink(entry->path().c_str());
    }
}

void remove_inbox(const std::string& inbox) {
    // A parcel may arrive at any moment.
    for (int attempt = 0; attempt < 10 && rmdir(inbox.c_str()) != 0 && errno == ENOTEMPTY;
         ++attempt) {
        empty_inbox(inbox);
    }
}

std::chrono::milliseconds patience(unsigned nodes) {
    return 1400ms + 600ms * std::bit_width(nodes);
}

std::chrono::milliseconds time_allowed(uint64_t bytes, unsigned nodes) {
    // Even a busy shared filesystem gives a job's nodes this much in all.
    constexpr uint64_t least_store_bytes_per_ms = 50'000;
    return 2 * patience(nodes) +
           std::chrono::milliseconds(bytes * nodes / least_store_bytes_per_ms);
}

void note_failed_broadcast(const std::string& cache) {
    touch(cache + failure_mark, S_IRUSR | S_IWUSR);
}

bool has_broadcast_failed(const std::string& cache) {
    struct stat status {};
    return lstat((cache + failure_mark).c_str(), &status) == 0 && status.st_uid == geteuid() &&
           std::abs(std::time(nullptr) - status.st_mtime) < failure_seconds;
}

}  // namespace brolga::parallax::prefetch
