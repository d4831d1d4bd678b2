#include "parallax/prefetch/receiver.hpp"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"
#include "parallax/common/file_io.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/user_cache.hpp"
#include "parallax/prefetch/inbox.hpp"

namespace brolga::parallax::prefetch {

using namespace std::chrono_literals;

namespace {

/// How long parcels stay unread, before and after the job has used them up.
constexpr auto longest_wait_for_use = 60s;
constexpr auto longest_wait_for_reuse = 5s;

std::shared_ptr<char> map_memory(size_t size) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED) {
        throw std::bad_alloc();
    }
    return {static_cast<char*>(memory), [size](char* start) { munmap(start, size); }};
}

std::vector<std::string> names_in_events(int watch) {
    alignas(inotify_event) std::array<char, 4096> events{};
    const ssize_t size = ::read(watch, events.data(), events.size());
    std::vector<std::string> names;
    for (ssize_t at = 0; at < size;) {
        const auto* event = reinterpret_cast<const inotify_event*>(&events.at(at));
        if (event->len > 0) {
            names.emplace_back(event->name);
        }
        at += static_cast<ssize_t>(sizeof *event + event->len);
    }
    return names;
}

}  // namespace

Receiver::Receiver(std::string inbox, std::string key, const Record& record, unsigned nodes,
                   uint64_t memory)
    : inbox_(std::move(inbox)),
      key_(std::move(key)),
      record_(record),
      nodes_(nodes),
      memory_(memory),
      arrivals_(inotify_init1(IN_CLOEXEC)),
      is_due_(record.regions().size(), true) {
    if (inotify_add_watch(arrivals_.get(), inbox_.c_str(), IN_CLOSE_WRITE) < 0) {
        throw SystemError("cannot watch " + inbox_);
    }
    thread_ = std::thread([this] {
        try {
            listen();
        } catch (const std::exception&) {
            // The store has the same bytes.
        }
        remove_inbox(inbox_);
        const std::lock_guard lock(mutex_);
        is_due_.assign(is_due_.size(), false);
        held_ = {};
        changed_.notify_all();
    });
}

Receiver::~Receiver() {
    stop_.write.reset();
    thread_.join();
}

void Receiver::listen() {
    for (const std::string& name : list_directory(inbox_)) {
        // Slurm gives a file its final mode when it has written all of it.
        const auto status = status_of(inbox_ + "/" + name);
        take(name, status && (status->st_mode & S_IXUSR) == 0);
    }
    while (true) {
        std::unique_lock lock(mutex_);
        const auto idle = Clock::now() - std::max(last_arrival_, last_use_);
        const bool is_over = std::find(is_due_.begin(), is_due_.end(), true) == is_due_.end();
        if (idle > (is_over && is_used_up_ ? longest_wait_for_reuse : longest_wait_for_use)) {
            return;
        }
        lock.unlock();
        if (is_over && arrivals_) {
            remove_inbox(inbox_);
            arrivals_.reset();
        }
        const auto event = wait_readable({stop_.read.get(), arrivals_.get()}, Deadline::after(1s));
        if (event == 0) {
            return;
        }
        for (const std::string& name :
             event ? names_in_events(arrivals_.get()) : std::vector<std::string>()) {
            take(name, true);
        }
    }
}

void Receiver::take(const std::string& name, bool is_complete) {
    const std::string path = inbox_ + "/" + name;
    const Fd file = open_cached(path);
    const off_t size = file ? lseek(file.get(), 0, SEEK_END) : 0;
    std::shared_ptr<char> memory;
    std::optional<Parcel> parcel;
    if (size > 0 && static_cast<uint64_t>(size) <= max_parcel_size) {
        memory = map_memory(size);
        parcel = unpack_parcel({memory.get(), read_up_to(file.get(), 0, memory.get(), size, path)},
                               key_);
    }
    if (!parcel && !is_complete) {
        return;
    }
    unlink(path.c_str());
    if (!parcel && size > 0) {
        // The sender has another file, such as a copy on its own disk, and so will its next parcel.
        parcel = Parcel{.label = {.settled = UINT32_MAX}};
    } else if (!parcel) {
        return;
    }

    const std::lock_guard lock(mutex_);
    // Not all of them, as the kernel also takes such memory when it merely trims its caches.
    if (received_ + size > memory_ / 16) {
        madvise(memory.get(), size, MADV_FREE);
    }
    const auto settle = [&](size_t first, size_t end) {
        for (size_t place = first; place < std::min(end, is_due_.size()); ++place) {
            is_due_[place] = false;
        }
    };
    settle(0, parcel->label.settled);
    settle(parcel->label.first, parcel->label.end);
    last_arrival_ = Clock::now();
    const char* bytes = parcel->bytes.data();
    for (const ParcelChunk& chunk : parcel->chunks) {
        // The first parcel may come more than once.
        if (held_.try_emplace(chunk.number, Held{chunk, {memory, bytes}}).second) {
            received_ += chunk.size;
        }
        bytes += chunk.size;
    }
    if (received_ >= broadcast_budget(memory_)) {
        settle(0, is_due_.size());
    }
    changed_.notify_all();
}

std::optional<Receiver::Held> Receiver::await(uint64_t chunk) {
    const std::optional<size_t> place = record_.find(chunk);
    std::unique_lock lock(mutex_);
    while (true) {
        const auto now = Clock::now();
        if (const auto held = held_.find(chunk); held != held_.end()) {
            last_use_ = now;
            return held->second;
        }
        const auto limit =
            std::min(last_arrival_ + patience(nodes_), start_ + time_allowed(received_, nodes_));
        if (!place || !is_due_[*place]) {
            return std::nullopt;
        }
        if (now >= limit) {
            has_given_up_ = true;
            return std::nullopt;
        }
        changed_.wait_until(lock, limit);
    }
}

bool Receiver::read(uint64_t address, std::span<char> out) {
    while (!out.empty()) {
        const std::optional<Held> held = await(address / chunk_size);
        const size_t offset = address % chunk_size;
        const size_t size = std::min(out.size(), chunk_size - offset);
        if (!held || offset + size > held->chunk.size) {
            return false;
        }
        // The copy is what is checked, as the original can turn into zeros at any moment.
        thread_local std::array<char, chunk_size> room;
        char* copy = size == held->chunk.size ? out.data() : room.data();
        std::memcpy(copy, held->bytes.get(), held->chunk.size);
        if (!is_intact(held->chunk, {copy, held->chunk.size})) {
            return false;
        }
        if (copy != out.data()) {
            std::memcpy(out.data(), copy + offset, size);
        }
        address += size;
        out = out.subspan(size);
    }
    return true;
}

void Receiver::note_used_up() {
    const std::lock_guard lock(mutex_);
    is_used_up_ = true;
}

}  // namespace brolga::parallax::prefetch
