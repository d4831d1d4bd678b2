#include "join/rendezvous.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <new>

#include "base/error.hpp"
#include "join/protocol.hpp"

namespace brolga::join {

struct Rendezvous::Shared {
    pthread_mutex_t mutex;
    std::atomic<bool> reported;
    std::atomic<uint32_t> ended;
    std::atomic<bool> failed;
    bool led;
    /// Set last, so that a leader killed while writing leaves no half answer.
    std::atomic<size_t> size;
    std::array<char, wire::size_limit> bytes;
};

Rendezvous::Rendezvous() {
    void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) {
        throw SystemError("cannot make memory for the tasks to share");
    }
    // Not value-initialised: the kernel supplies zeros, and only for the pages that get used.
    shared_ = new (memory) Shared;

    // A robust mutex wakes the waiters when its owner dies.
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&shared_->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

Rendezvous::~Rendezvous() {
    munmap(shared_, sizeof(Shared));
}

wire::Words Rendezvous::answer(const std::function<wire::Words()>& lead, Deadline deadline) {
    timespec until{};
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += deadline.poll_timeout() / 1000 + 1;
    const int locked = pthread_mutex_clocklock(&shared_->mutex, CLOCK_MONOTONIC, &until);
    if (locked == EOWNERDEAD) {
        pthread_mutex_consistent(&shared_->mutex);
    } else if (locked != 0) {
        throw SystemError("gave up waiting for the container", locked);
    }
    if (!std::exchange(shared_->led, true)) {
        try {
            publish(lead());
        } catch (const std::exception& error) {
            publish(failure(error));
        }
    }
    pthread_mutex_unlock(&shared_->mutex);

    if (shared_->size == 0) {
        throw Error("the task that was starting the container was killed");
    }
    wire::Words words = unpack_words({shared_->bytes.data(), shared_->size});
    check_answer(words);
    return words;
}

void Rendezvous::publish(const wire::Words& words) {
    std::string bytes = wire::pack(words);
    if (bytes.size() > shared_->bytes.size()) {
        bytes = wire::pack(failure(Error("the container's variables are too large")));
    }
    shared_->size = bytes.copy(shared_->bytes.data(), bytes.size());
}

bool Rendezvous::first_to_report() {
    return !shared_->reported.exchange(true);
}

Rendezvous::Ended Rendezvous::count_end(bool failed) {
    if (failed) {
        shared_->failed = true;
    }
    return {++shared_->ended, shared_->failed};
}

}  // namespace brolga::join
