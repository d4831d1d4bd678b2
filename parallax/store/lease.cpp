#include "parallax/store/lease.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <random>

#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/common/errors.hpp"
#include "parallax/common/files.hpp"
#include "parallax/oci/reference.hpp"

namespace brolga::parallax {

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

/// After so many owners have given up, the fault is not theirs, and the rest need not queue.
constexpr int max_failed_owners = 3;
constexpr size_t max_text_size = 4096;

std::string numbered(const std::string& stem, unsigned number) {
    return fmt::format("{}.{}", stem, number);
}

/// Follows one key through its owners. Each that takes over from a dead one has the next number.
class Watcher {
public:
    enum class State { free, alive, silent, dead };

    Watcher(const Store& store, const std::string& key, milliseconds lifetime,
            Lease::Survey survey = {})
        : store_(store),
          stem_(store.path("leases/" + key)),
          lifetime_(lifetime),
          survey_(std::move(survey)) {}

    /// One open and read, while the owner stays the same. Only our own clock times its silence.
    State look() {
        const Fd file(open(numbered(stem_, number_).c_str(), O_RDONLY | O_CLOEXEC));
        if (!file && (errno == ENOENT || errno == ESTALE)) {
            move_to(0);
            return State::free;
        }
        const std::string text = file ? read_tail(file.get(), max_text_size) : "";
        if (const auto seen = survey_.texts.find(numbered(stem_, number_));
            !text_ && seen != survey_.texts.end() && seen->second == text) {
            since_ = survey_.time;
            text_ = text;
        }
        const bool changed = text_ && text != *text_;
        if (changed || !text_) {
            since_ = Clock::now();
            text_ = text;
        }
        fields_ = split(text, '\n', true);
        fields_.resize(field_count);
        const auto stated = parse_number<unsigned>(fields_[lifetime_ms]);
        if (has_exited() || Clock::now() - since_ > (stated ? milliseconds(*stated) : lifetime_)) {
            return State::dead;
        }
        return changed ? State::alive : State::silent;
    }

    /// Exclusive creation lets only one contender win. The others go on to watch the winner.
    std::unique_ptr<Lease> contend(State state) {
        move_to(state == State::dead ? number_ + 1 : 0);
        store_.make_directory("leases");
        const std::string path = numbered(stem_, number_);
        if (create_exclusively(path, store_.file_mode())) {
            return std::make_unique<Lease>(stem_, number_, lifetime_);
        }
        if (errno != EEXIST) {
            throw SystemError("cannot write to the store " + quote(store_.directory()));
        }
        while (status_of(numbered(stem_, number_ + 1))) {
            ++number_;
        }
        return nullptr;
    }

    /// Empty until the owner has written who it is.
    std::string owner() const {
        const auto id = parse_number<uid_t>(fields_[uid]);
        return !id ? ""
                   : fmt::format("{} on {} (process {})", user_name(*id), quote(fields_[host]),
                                 parse_number<pid_t>(fields_[pid]).value_or(0));
    }

    milliseconds lifetime() const { return lifetime_; }

private:
    enum Field { beat, lifetime_ms, uid, host, pid, space, field_count };

    void move_to(unsigned number) {
        number_ = number;
        text_.reset();
    }

    bool has_exited() const {
        const auto id = parse_number<pid_t>(fields_[pid]);
        return id && fields_[space] == space_ && process_has_exited(*id);
    }

    const Store& store_;
    const std::string stem_;
    const milliseconds lifetime_;
    const Lease::Survey survey_;
    const std::string space_ = process_space();
    unsigned number_ = 0;
    std::optional<std::string> text_;
    std::vector<std::string> fields_;
    Clock::time_point since_;
};

/// Paces one waiter.
class Backoff {
public:
    explicit Backoff(unsigned nodes) : nodes_(nodes) {}

    void pause() {
        const auto waited = std::chrono::duration_cast<milliseconds>(Clock::now() - start_);
        pause_for(polling_interval(waited, nodes_) * static_cast<long>(100 + random_() % 25) / 100);
    }

private:
    const unsigned nodes_;
    const Clock::time_point start_ = Clock::now();
    std::minstd_rand random_{std::random_device()()};
};

}  // namespace

LeaseTiming lease_timing(const Variables& variables, std::chrono::seconds patience) {
    const auto number = [&](const char* name) {
        return parse_number<unsigned>(value_or(variables, name));
    };
    return {1000ms * std::clamp(number("BROLGA_LEASE_SECONDS").value_or(30), 1U, 3600U), patience,
            number("SLURM_STEP_NUM_NODES").value_or(1)};
}

milliseconds polling_interval(milliseconds waited, unsigned nodes) {
    return std::max(std::clamp<milliseconds>(waited / 8, 100ms, 10s), milliseconds(2ms * nodes));
}

std::string Lease::key_for_image(const std::string& digest) {
    return "image-" + digest_hex(digest);
}

std::unique_ptr<Lease> Lease::take(const Store& store, const std::string& key,
                                   const std::string& task, const std::function<bool()>& done,
                                   const LeaseTiming& timing) {
    using State = Watcher::State;
    const Deadline deadline = Deadline::after(timing.patience);
    Watcher watcher(store, key, timing.lifetime);
    Backoff backoff(timing.nodes);
    std::string owner = "another process";
    int failed_owners = 0;
    for (State state = State::free;;) {
        if (auto lease = watcher.contend(state)) {
            if (state == State::dead) {
                log::info(fmt::format("taking over from {}, which has stopped", owner));
            }
            // Its last owner may have finished since the caller looked.
            return done() ? nullptr : std::move(lease);
        }
        for (bool announced = false;; backoff.pause()) {
            state = watcher.look();
            const std::string who = announced || state == State::free ? "" : watcher.owner();
            owner = who.empty() ? owner : who;
            if (state == State::free || state == State::dead) {
                break;
            }
            if (!who.empty()) {
                announced = true;
                log::info(fmt::format("waiting for {} to {}", owner, task));
            }
            if (deadline.passed()) {
                throw Error(fmt::format("gave up after {} s of waiting for {} to {}",
                                        timing.patience.count(), owner, task),
                            "import it with \"brolga pull\" before submitting the job");
            }
        }
        if (state == State::dead) {
            continue;
        }
        // The owner has let go. What it published may take some seconds to show on this node.
        const Deadline shown = Deadline::after(std::min<milliseconds>(watcher.lifetime(), 5s));
        for (;; backoff.pause()) {
            if (done()) {
                return nullptr;
            }
            if (shown.passed()) {
                break;
            }
        }
        if (++failed_owners == max_failed_owners) {
            throw Error(fmt::format("{} processes in turn failed to {}; the last was {}",
                                    failed_owners, task, owner),
                        "their output gives the cause, and so does \"brolga pull\"");
        }
    }
}

Lease::Survey Lease::survey(const Store& store) {
    std::map<std::string, std::string> texts;
    for (const std::string& name : list_directory(store.path("leases"))) {
        const std::string path = store.path("leases/" + name);
        if (const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC)); file) {
            texts[path] = read_tail(file.get(), max_text_size);
        }
    }
    return {std::move(texts)};
}

std::unique_ptr<Lease> Lease::take_if_free(const Store& store, const std::string& key,
                                           const Survey& survey, const LeaseTiming& timing) {
    using State = Watcher::State;
    Watcher watcher(store, key, timing.lifetime, survey);
    bool announced = false;
    for (State state = State::free; state != State::alive; state = watcher.look()) {
        if (state == State::silent) {
            if (!std::exchange(announced, true)) {
                const std::string owner = watcher.owner();
                log::info(fmt::format("waiting up to {} s to see whether {} is still importing",
                                      watcher.lifetime() / 1s,
                                      owner.empty() ? "another process" : owner));
            }
            pause_for(watcher.lifetime() / 30);
        } else if (auto lease = watcher.contend(state)) {
            return lease;
        }
    }
    return nullptr;
}

Lease::Lease(std::string stem, unsigned number, milliseconds lifetime)
    : stem_(std::move(stem)),
      number_(number),
      text_(fmt::format("{}\n{}\n{}\n{}\n{}\n", lifetime.count(), outer_uid(), host_name(),
                        getpid(), process_space())) {
    renew(0);
    renewer_ = std::thread([this, lifetime] {
        std::unique_lock lock(mutex_);
        for (uint64_t beat = 1; !wake_.wait_for(lock, lifetime / 10, [&] { return released_; });
             ++beat) {
            renew(beat);
        }
    });
}

Lease::~Lease() {
    {
        const std::lock_guard lock(mutex_);
        released_ = true;
    }
    wake_.notify_all();
    renewer_.join();
    // Whoever took us for dead tidies up. Without our file, a newcomer would not find that one's.
    if (!open_own_file() || access(numbered(stem_, number_ + 1).c_str(), F_OK) == 0) {
        return;
    }
    // Upwards, so that no waiter finds a dead owner's file after ours has gone.
    for (unsigned number = 0; number <= number_; ++number) {
        unlink(numbered(stem_, number).c_str());
    }
}

Fd Lease::open_own_file() const noexcept {
    Fd file(open(numbered(stem_, number_).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
    std::array<char, max_text_size> buffer{};
    const ssize_t size = pread(file.get(), buffer.data(), buffer.size(), 0);
    const bool is_ours =
        size == 0 || (size > 0 && std::string_view(buffer.data(), size).ends_with(text_));
    return is_ours ? std::move(file) : Fd();
}

void Lease::renew(uint64_t beat) const noexcept {
    // In place, which needs no new space, and closed each time, which is when NFS sends it. If it
    // fails, the worst that follows is a second importer.
    const Fd file = open_own_file();
    const std::string text = fmt::format("{:012}\n{}", beat, text_);
    [[maybe_unused]] const ssize_t written = write(file.get(), text.data(), text.size());
}

}  // namespace brolga::parallax
